"""Prometheus metrics. BentoML's /metrics sums them over the workers."""

import asyncio
from bisect import bisect_left
from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
from prometheus_client import Counter, Histogram

from flowsift.scoring.verdicts import VerdictBatch
from service.core.model_tags import split_tag

FLOWS = Counter("flowsift_flows", "Flows that got a verdict.", ["model"])
VERDICTS = Counter("flowsift_verdicts", "Verdicts by class.", ["model", "label"])
REJECTED = Counter("flowsift_rejected_records", "Records that could not be scored.", ["model"])
SKIPPED = Counter("flowsift_skipped_records", "Events other than flows.", ["model"])
ALERTS = Counter("flowsift_alerts", "Alerts delivered.", ["output"])
DELIVERY_FAILURES = Counter("flowsift_delivery_failures", "Failed deliveries of alerts.", ["output"])
DEAD_LETTERS = Counter("flowsift_dead_letters", "Events that the output permanently rejected.", ["output"])
LOAD_FAILURES = Counter("flowsift_model_load_failures", "Failures to load a promoted version.", ["model"])
STORED_RECORDS = Counter("flowsift_stored_records", "Records acknowledged as durable in the flow store.")
UNSTORED_RECORDS = Counter("flowsift_unstored_records", "Invalid records that the flow store did not get.")
STORE_FAILURES = Counter("flowsift_store_failures", "Requests that failed to reach the flow store.")
BATCH_FLOWS = Histogram(
    "flowsift_batch_flows", "Records scored together.", buckets=[4**power for power in range(9)]
)
REQUEST_SECONDS = Histogram(
    "flowsift_request_seconds",
    "Time from a request's headers to its response.",
    ["route", "status"],
    buckets=[0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30],
)


@lru_cache(maxsize=4096)
def _get_series[Metric: (Counter, Histogram)](metric: Metric, *labels: str) -> Metric:
    """Cached, because the label lookup costs more than the increment."""
    return metric.labels(*labels)


_pending_durations: defaultdict[tuple[str, int | str], list[float]] = defaultdict(list)


def observe_request(route: str, status: int | str, seconds: float) -> None:
    """Durations are written once per iteration of the event loop, which is cheaper than once per request."""
    if not _pending_durations:
        asyncio.get_running_loop().call_soon(_write_durations)
    _pending_durations[route, status].append(seconds)


def _write_durations() -> None:
    while _pending_durations:
        (route, status), durations = _pending_durations.popitem()
        series: Any = _get_series(REQUEST_SECONDS, route, str(status))
        # prometheus_client has no public method that observes several values.
        series._sum.inc(sum(durations))
        indices = [bisect_left(series._upper_bounds, seconds) for seconds in durations]
        for index in set(indices):
            series._buckets[index].inc(indices.count(index))


def initialize_counters(name: str, classes: tuple[str, ...], output_name: str) -> None:
    """Prometheus misses the first increase of a series that it has not seen before."""
    for metric in (FLOWS, REJECTED, SKIPPED, LOAD_FAILURES):
        metric.labels(name)
    for label in classes:
        VERDICTS.labels(name, label)
    ALERTS.labels(output_name)
    DELIVERY_FAILURES.labels(output_name)
    DEAD_LETTERS.labels(output_name)


def count_verdicts(verdicts: VerdictBatch) -> None:
    name, _ = split_tag(verdicts.model)
    _, *class_counts = np.bincount(verdicts.label + 1).tolist() or [0]
    BATCH_FLOWS.observe(len(verdicts.label))
    _get_series(FLOWS, name).inc(sum(class_counts))
    for label, count in zip(verdicts.classes, class_counts, strict=False):
        if count:
            _get_series(VERDICTS, name, label).inc(count)
    if verdicts.flows.errors:
        _get_series(REJECTED, name).inc(len(verdicts.flows.errors))
    if verdicts.flows.skipped:
        _get_series(SKIPPED, name).inc(len(verdicts.flows.skipped))
