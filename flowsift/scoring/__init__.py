"""Scoring of flow batches with a stored model, and verdict output."""
