"""Constraints on hyperparameter values."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ParameterConstraint:
    """A predicate on a hyperparameter's value, and its description for error messages."""

    description: str
    is_satisfied_by: Callable[[Any], bool]


def require_at_least(minimum: int) -> ParameterConstraint:
    return ParameterConstraint(
        f"an integer of at least {minimum}",
        lambda value: isinstance(value, Integral) and int(value) >= minimum,
    )


def require_one_of(*choices: object) -> ParameterConstraint:
    return ParameterConstraint(" or ".join(map(repr, choices)), lambda value: value in choices)


def allow_none(constraint: ParameterConstraint) -> ParameterConstraint:
    return ParameterConstraint(
        f"{constraint.description}, or None", lambda value: value is None or constraint.is_satisfied_by(value)
    )


FRACTION_CONSTRAINT = ParameterConstraint(
    "a number from 0 to 1", lambda value: isinstance(value, Real) and 0 <= float(value) <= 1
)
POSITIVE_CONSTRAINT = ParameterConstraint(
    "a number above 0", lambda value: isinstance(value, Real) and 0 < float(value) < np.inf
)
N_JOBS_CONSTRAINT = ParameterConstraint(
    "a non-zero integer", lambda value: isinstance(value, Integral) and value != 0
)
RANDOM_STATE_CONSTRAINT = ParameterConstraint(
    "an integer from 0 to 4294967295",
    lambda value: (
        isinstance(value, np.random.RandomState) or (isinstance(value, Integral) and 0 <= int(value) < 2**32)
    ),
)
