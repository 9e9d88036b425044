"""Holdout and cross-validation splits."""
