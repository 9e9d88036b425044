"""The entry point of training: load the data, train each method, and store the models."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.models.manifest import Manifest
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.store import ModelStore, validate_model_name
from flowsift.runtime.parallel import map_in_order
from training.pipeline.data import TrainingData, load_training_data
from training.pipeline.job import TrainingResult, train_method
from training.pipeline.request import TrainingOptions, TrainingRequest


@dataclass(frozen=True)
class TrainingSuccess:
    """A `TrainingResult` without the model's arrays, which can take gigabytes."""

    tag: str  # NAME:VERSION of the stored model
    manifest: Manifest
    baseline_metrics: MetricsSummary | None
    query_rows: DeduplicatedRows
    elapsed_seconds: float


@dataclass(frozen=True)
class TrainingFailure:
    model_name: str
    error: FlowsiftError


def run_training(request: TrainingRequest, store: ModelStore) -> Iterator[TrainingSuccess | TrainingFailure]:
    """Yield one outcome per method, as soon as its model is stored. Nothing runs until iteration starts.

    A method that fails does not stop the others. Invalid names or input files raise FlowsiftError.
    """
    for model_name in request.model_names.values():
        validate_model_name(model_name)
    data = load_training_data(request)
    train = partial(_try_train_method, data, request.options)
    results = map_in_order(train, request.model_names, request.cluster, processes=1)
    # Unlike a loop variable, `map` holds no model while the next one trains.
    yield from map(
        partial(_store_result, store, request.promote), request.model_names.values(), results, strict=True
    )


def _store_result(
    store: ModelStore, promote: bool, model_name: str, result: TrainingResult | FlowsiftError
) -> TrainingSuccess | TrainingFailure:
    if isinstance(result, FlowsiftError):
        return TrainingFailure(model_name, result)
    tag = store.save_model(model_name, result.bundle)
    if promote:
        store.promote_model(tag)
    return TrainingSuccess(
        tag, result.bundle.manifest, result.baseline_metrics, result.query_rows, result.elapsed_seconds
    )


def _try_train_method(
    data: TrainingData, options: TrainingOptions, method: str
) -> TrainingResult | FlowsiftError:
    try:
        return train_method(data, options, method)
    except FlowsiftError as error:
        return error.with_traceback(None)  # its frames reference the fitted models
