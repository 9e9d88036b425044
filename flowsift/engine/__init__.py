"""Scores float32 matrices with an `Ensemble`. docs/engine.md explains how."""

# Lazy, so that reading or listing models does not import Numba.
lazy from flowsift.engine.predictor import Engine, compile_kernels

__all__ = ["Engine", "compile_kernels"]
