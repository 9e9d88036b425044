"""Transport-independent components of a worker."""
