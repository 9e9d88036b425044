"""Canonical flows as Parquet files, and the update that turns them into stored findings."""
