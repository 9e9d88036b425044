"""Batch jobs: learning methods, compiling, label suggestions, evaluation and experiments."""

# Lazy, so that commands which fit nothing do not import scikit-learn.
lazy from training.compiling import compile_estimator

__all__ = ["compile_estimator"]
