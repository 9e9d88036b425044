"""Readers that parse flow files into batches."""
