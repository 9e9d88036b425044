"""Loading, deduplication and sampling of training data."""
