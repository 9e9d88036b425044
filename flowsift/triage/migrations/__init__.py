"""Alembic migrations. `open_database` applies them."""
