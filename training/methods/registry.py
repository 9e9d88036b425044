"""Method names and their estimators. Listing the names imports neither scikit-learn nor Numba."""

from collections.abc import Callable, Mapping
from typing import Any

from flowsift.errors import FlowsiftError
lazy from training.methods.auto.estimator import Auto
lazy from training.methods.co_training import CoTrainingForests
lazy from training.methods.drx import DRX
lazy from training.methods.entropy_tree import EntropyTree
lazy from training.methods.self_training import SelfTrainingLogistic
lazy from training.methods.ssrf.estimator import SemiSupervisedForest
lazy from training.methods.sta.estimator import STA

# The lambdas defer each lazy import until its estimator is created.
METHODS: Mapping[str, Callable[[], Any]] = frozendict(
    {
        "entropy-dt": lambda: EntropyTree(),
        "self-training-lr": lambda: SelfTrainingLogistic(),
        "co-training-rf": lambda: CoTrainingForests(),
        "sta": lambda: STA(),
        "ssrf": lambda: SemiSupervisedForest(),
        "drx": lambda: DRX(),
        "auto": lambda: Auto(),
    }
)


def make_estimator(name: str, /, **parameters: Any) -> Any:
    """Create an unfitted estimator of the method `name`, and validate `parameters`."""
    if name not in METHODS:
        raise FlowsiftError(f"Unknown method {name!r}; expected one of: {', '.join(METHODS)}.")
    estimator = METHODS[name]()
    valid_names = estimator.get_params(deep=False)
    if unknown_names := sorted(set(parameters) - set(valid_names)):
        raise FlowsiftError(
            f"{name} has no parameter {unknown_names[0]!r}; expected one of: {', '.join(valid_names)}."
        )
    estimator.set_params(**parameters).check_parameters()
    return estimator
