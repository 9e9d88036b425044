"""Continuous detection: follow inputs, update the database, and deliver its events."""
