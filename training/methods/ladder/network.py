"""The ladder network's cost and its optimisation, in JAX. Follows Algorithm 1 of Rasmus et al. (2015)."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

VARIANCE_EPSILON = 1e-4
# The paper's MNIST weights: the input layer, the first hidden layer, then every layer above.
INPUT_COST, FIRST_LAYER_COST, UPPER_LAYER_COST = 1000.0, 10.0, 0.1
# The five coefficients of the combinator's mean, and of its gate. Both start as the zero function.
INITIAL_COMBINATOR = np.array([[0, 1, 0, 0, 0]] * 2, np.float32)
# The encoder's passes are stacked, which compiles faster than three copies of the encoder.
LABELLED_PASS, NOISY_PASS, CLEAN_PASS = range(3)
OPTIMISER = optax.flatten(optax.scale_by_adam())  # one parameter vector compiles faster than many


class Parameters(NamedTuple):
    weights: list[Any]
    shifts: list[Any]  # the paper's beta
    output_scale: Any  # the paper's gamma, which a ReLU layer does not need
    decoder_weights: list[Any]
    combinators: list[Any]  # per layer, including the input: (2, 5, units)


class Batch(NamedTuple):
    """`inputs`, and each layer's `noise`, are (passes, rows, units). Only LABELLED_PASS has `labels`."""

    inputs: Any
    labels: Any
    noise: list[Any]
    learning_rate: float


def initialise_parameters(layer_sizes: Sequence[int], rng: np.random.Generator) -> Parameters:
    def draw_weights(input_count: int, output_count: int) -> np.ndarray:
        return rng.normal(0, input_count**-0.5, (input_count, output_count)).astype(np.float32)

    return Parameters(
        weights=[draw_weights(lower, upper) for lower, upper in pairwise(layer_sizes)],
        shifts=[np.zeros(size, np.float32) for size in layer_sizes[1:]],
        output_scale=np.ones(layer_sizes[-1], np.float32),
        decoder_weights=[draw_weights(upper, lower) for lower, upper in pairwise(layer_sizes)],
        combinators=[INITIAL_COMBINATOR[..., None].repeat(size, axis=2) for size in layer_sizes],
    )


def train_network(parameters: Parameters, batches: Iterable[Batch], denoising_weight: float) -> Parameters:
    """Take one Adam step per batch, and return the parameters as NumPy arrays."""
    state = _initialise_optimiser(parameters)
    for batch in batches:
        parameters, state = _update_parameters(parameters, state, batch, denoising_weight)
    return jax.device_get(parameters)


_initialise_optimiser = jax.jit(OPTIMISER.init)


@jax.jit
def _update_parameters(
    parameters: Parameters, state: Any, batch: Batch, denoising_weight: float
) -> tuple[Parameters, Any]:
    directions, state = OPTIMISER.update(jax.grad(_compute_cost)(parameters, batch, denoising_weight), state)
    return jax.tree.map(lambda value, step: value - batch.learning_rate * step, parameters, directions), state


def _compute_cost(parameters: Parameters, batch: Batch, denoising_weight: float) -> jax.Array:
    """The noisy encoder's cross-entropy on labelled rows, plus each layer's denoising error on other rows."""
    logits, layers, statistics = _encode_inputs(parameters, batch.inputs, batch.noise)
    cost = optax.softmax_cross_entropy_with_integer_labels(logits[LABELLED_PASS], batch.labels).mean()
    if len(batch.inputs) == 1:  # only the labelled pass
        return cost
    layer_costs = [INPUT_COST, FIRST_LAYER_COST, *[UPPER_LAYER_COST] * (len(layers) - 2)]
    top_down = jax.nn.softmax(logits[NOISY_PASS])
    for index in reversed(range(len(layers))):
        reconstruction = _denoise_layer(
            parameters.combinators[index], layers[index][NOISY_PASS], _normalise_batch(top_down)[0]
        )
        if index:  # the input layer has no layer below it, and no batch normalisation
            top_down = reconstruction @ parameters.decoder_weights[index - 1]
            mean, deviation = statistics[index - 1]
            reconstruction = (reconstruction - mean[CLEAN_PASS]) / deviation[CLEAN_PASS]
        error = jnp.mean((reconstruction - layers[index][CLEAN_PASS]) ** 2)
        cost += denoising_weight * layer_costs[index] * error
    return cost


def _encode_inputs(
    parameters: Parameters, inputs: jax.Array, noise: list[Any]
) -> tuple[jax.Array, list[jax.Array], list[tuple[Any, Any]]]:
    """Return the logits, each layer's values, and the (mean, standard deviation) of each normalisation."""
    activations = inputs + noise[0]
    layers, statistics = [activations], []
    for weights, shift, layer_noise in zip(parameters.weights, parameters.shifts, noise[1:], strict=True):
        normalised, layer_statistics = _normalise_batch(activations @ weights)
        layers.append(normalised + layer_noise)
        statistics.append(layer_statistics)
        activations = jax.nn.relu(layers[-1] + shift)
    return parameters.output_scale * (layers[-1] + parameters.shifts[-1]), layers, statistics


def _normalise_batch(values: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    mean = values.mean(axis=-2, keepdims=True)
    deviation = jnp.sqrt(jnp.mean((values - mean) ** 2, axis=-2, keepdims=True) + VARIANCE_EPSILON)
    return (values - mean) / deviation, (mean, deviation)


def _denoise_layer(combinator: jax.Array, noisy: jax.Array, top_down: jax.Array) -> jax.Array:
    """The optimal denoiser of a Gaussian whose mean and variance depend on the layer above."""
    mean, gate = (a[0] * jax.nn.sigmoid(a[1] * top_down + a[2]) + a[3] * top_down + a[4] for a in combinator)
    return (noisy - mean) * gate + mean
