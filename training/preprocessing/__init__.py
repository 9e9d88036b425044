"""Feature transforms and resampling that the methods share."""
