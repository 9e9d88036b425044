"""Stored models: manifest, bundle, store, archive and drift reference."""
