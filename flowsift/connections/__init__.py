"""From sensor records to canonical flows: pairing, deduplication and names."""
