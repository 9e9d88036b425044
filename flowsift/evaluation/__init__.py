"""Metrics, model evaluation, promotion checks and model cards."""
