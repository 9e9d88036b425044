"""Adapters for BentoML and uvicorn, startup checks and process management."""
