"""The ladder network as a scikit-learn classifier."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from flowsift.errors import FlowsiftError
from flowsift.schema.class_indices import UNLABELLED_INDEX
from training.methods.base import SemiSupervisedClassifier
from training.methods.constraints import POSITIVE_CONSTRAINT, ParameterConstraint, require_at_least
from training.preprocessing.scaling import LogStandardScaler
lazy from training.methods.ladder import network

MISSING_EXTRA_MESSAGE = "The ladder network needs JAX and Optax; install flowsift with its `ladder` extra."
DECAY_FRACTION = 1 / 3  # the final share of the steps, over which the learning rate falls to 0


def is_ladder_extra_installed() -> bool:
    return all(find_spec(name) for name in ("jax", "optax"))


class LadderNetwork(SemiSupervisedClassifier):
    """A multilayer perceptron that also learns to denoise each of its layers, which needs no labels.

    Rasmus, Valpola, Honkala, Berglund and Raiko, "Semi-Supervised Learning with Ladder Networks", 2015.
    Each of `steps` Adam steps draws `batch_size` labelled rows to classify, and as many of all rows to
    denoise. `denoising_weight` scales the paper's layer costs; 0 ignores unlabelled rows.
    Only `fit` needs JAX.
    """

    _constraints = frozendict(
        hidden_layer_sizes=ParameterConstraint(
            "a non-empty tuple of positive integers",
            lambda sizes: (
                isinstance(sizes, tuple | list)
                and len(sizes) > 0
                and all(map(require_at_least(1).is_satisfied_by, sizes))
            ),
        ),
        noise=POSITIVE_CONSTRAINT,
        denoising_weight=ParameterConstraint(
            "a number of at least 0", lambda value: value == 0 or POSITIVE_CONSTRAINT.is_satisfied_by(value)
        ),
        steps=require_at_least(1),
        batch_size=require_at_least(2),
        learning_rate=POSITIVE_CONSTRAINT,
    )
    _pool_parameter = "denoising_weight"

    def __init__(
        self,
        *,
        hidden_layer_sizes: Sequence[int] = (64, 32),
        noise: float = 0.3,
        denoising_weight: float = 0.1,
        steps: int = 1000,
        batch_size: int = 100,
        learning_rate: float = 0.01,
        categorical: Sequence[int] = (),
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.noise = noise
        self.denoising_weight = denoising_weight
        self.steps = steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.categorical = categorical
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        if not is_ladder_extra_installed():
            raise FlowsiftError(MISSING_EXTRA_MESSAGE)
        X, y = self._prepare_fit(X, y)
        if not self.denoising_weight:
            X, y = X[y != UNLABELLED_INDEX], y[y != UNLABELLED_INDEX]
        self.scaler_ = LogStandardScaler(X, self.categorical)
        inputs, rng = self.scaler_.transform(X), self._create_random_generator()
        layer_sizes = [inputs.shape[1], *self.hidden_layer_sizes, len(self.classes_)]
        parameters = network.train_network(
            network.initialise_parameters(layer_sizes, rng),
            self._generate_batches(inputs, y, layer_sizes, rng),
            float(self.denoising_weight),
        )
        self._fold_normalisation(parameters, inputs[y != UNLABELLED_INDEX])
        return self

    def _generate_batches(
        self, inputs: np.ndarray, y: np.ndarray, layer_sizes: list[int], rng: np.random.Generator
    ) -> Iterator[network.Batch]:
        labelled_rows = np.flatnonzero(y != UNLABELLED_INDEX)
        for step in range(self.steps):
            rows = [rng.choice(labelled_rows, self.batch_size)]
            if self.denoising_weight:
                rows += [rng.choice(len(y), self.batch_size)] * 2  # the noisy pass and the clean pass
            noise = [np.zeros((len(rows), self.batch_size, size), np.float32) for size in layer_sizes]
            for layer_noise in noise:
                rng.standard_normal(dtype=np.float32, out=layer_noise[: network.CLEAN_PASS])
                layer_noise *= self.noise
            learning_rate = self.learning_rate * min(1.0, (1 - step / self.steps) / DECAY_FRACTION)
            yield network.Batch(inputs[np.array(rows)], y[rows[network.LABELLED_PASS]], noise, learning_rate)

    def _fold_normalisation(self, parameters: network.Parameters, activations: np.ndarray) -> None:
        """Set `coefs_` and `intercepts_` to the clean encoder, normalised as on the labelled rows."""
        self.coefs_, self.intercepts_ = [], []
        for weights, shift in zip(parameters.weights, parameters.shifts, strict=True):
            values = activations @ weights.astype(float)
            deviation = np.sqrt(values.var(axis=0) + network.VARIANCE_EPSILON)
            self.coefs_.append(weights / deviation)
            self.intercepts_.append(shift - values.mean(axis=0) / deviation)
            activations = np.maximum(values / deviation + self.intercepts_[-1], 0)
        self.coefs_[-1] *= parameters.output_scale
        self.intercepts_[-1] *= parameters.output_scale

    def _predict_probabilities(self, X: np.ndarray) -> np.ndarray:
        activations = self.scaler_.transform(X)
        for weights, intercept in zip(self.coefs_[:-1], self.intercepts_[:-1], strict=True):
            activations = np.maximum(activations @ weights + intercept, 0)
        return softmax(activations @ self.coefs_[-1] + self.intercepts_[-1], axis=1)
