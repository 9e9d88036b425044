"""Compilation of a fitted estimator into an engine."""

from typing import Any

from training.compiling.estimators import to_ensemble
lazy from flowsift.engine import Engine


def compile_estimator(fitted: Any) -> Engine:
    """Compile `fitted` to an engine with the same probabilities, in the order of its `classes_`."""
    return Engine(to_ensemble(fitted))
