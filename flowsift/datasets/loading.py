"""Load flow files as one table of deduplicated rows, for `inspect` and `train`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from flowsift.connections.feature_sets import FeatureSelector
from flowsift.datasets.column_selection import select_columns
from flowsift.datasets.layout_tracking import LayoutTracker
from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.datasets.sampling import StratifiedSampler, Stratum
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.layouts import generic
from flowsift.models.training_sketch import SketchBuilder, TrainingSketch, compute_connection_keys
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import Partition, map_batches, read_partitions
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.sources import Location
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode, resolve_labels
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.label_words import UNLABELLED
from flowsift.schema.layout import Layout

DEFAULT_MEMORY_BYTES = 4 << 30
# Covers `auto` on UNSW-NB15's ten noisy classes, where the forests' nodes use more memory than the features.
BYTES_PER_ROW = 16_000

# Maps a batch and its column labels to the final labels and their LabelSource. Called from threads.
type LabelFunction = Callable[[FlowBatch, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Dataset:
    layout: Layout
    rows: DeduplicatedRows
    files: list[str]
    flow_count: dict[str, int]  # valid flows by class, before sampling; "" counts the unlabelled
    rejected_count: int
    skipped_count: int
    sampled: dict[Stratum, int]  # the original flow count of each downsampled stratum
    excluded_columns: dict[str, str]  # column -> reason
    sketch: TrainingSketch | None = None  # of every valid flow, before sampling

    def compute_weights(self) -> np.ndarray:
        """Return the number of flows that each row represents, including flows dropped by sampling."""
        weights = self.rows.counts.copy()
        for (label, source), flow_count in self.sampled.items():
            members = (self.rows.labels == label) & (self.rows.label_sources == source)
            weights[members] = np.round(weights[members] * (flow_count / max(weights[members].sum(), 1)))
        return weights


def load_dataset(
    paths: Iterable[Location],
    classes: ClassMode = "family",
    *,
    unlabeled: Sequence[Location] = (),
    labels: LabelOptions | None = None,
    label_function: LabelFunction | None = None,
    read_extra_flows: Callable[[Layout | None], Iterable[Partition]] | None = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    max_rows: int = DEFAULT_MEMORY_BYTES // BYTES_PER_ROW,
    seed: int = 0,
    feature_selector: FeatureSelector | None = None,
) -> Dataset:
    """The label columns of `unlabeled` files are never read. Only `feature_selector` converts.

    `read_extra_flows` receives the files' layout, once `label_function` has seen all of their flows.
    """
    tracker, row_errors = LayoutTracker(ignore), RowErrorReporter()
    sampler, sketch_builder = StratifiedSampler(max_rows, seed), SketchBuilder()

    def prepare_partitions(partitions: Iterator[Partition], classes: ClassMode | None) -> Iterator[Partition]:
        if feature_selector:
            partitions = feature_selector.prepare_partitions(partitions, classes)
        return tracker.track_partitions(partitions)

    def read_all_partitions() -> Iterator[Partition]:
        yield from prepare_partitions(read_partitions(paths, labels=labels), classes)
        generic_layouts = (
            layout for layout in tracker.layouts.values() if layout.name == generic.LAYOUT_NAME
        )
        for partition in prepare_partitions(read_partitions(unlabeled, next(generic_layouts, None)), None):
            layout = replace(partition.layout, labels=())
            yield replace(partition, file_number=-1 - partition.file_number, layout=layout)

    def load_batches() -> Iterator[tuple[int, _LoadedBatch]]:
        load_batch = partial(_load_batch, classes, label_function)
        yield from map_batches(load_batch, read_all_partitions(), row_errors)
        files.extend(tracker.layouts)
        if read_extra_flows:
            partitions = read_extra_flows(next(iter(tracker.layouts.values()), None))
            yield from map_batches(load_batch, prepare_partitions(iter(partitions), None), row_errors)

    files: list[str] = []
    skipped_count = 0
    for _, batch in load_batches():
        sampler.add(batch.rows)
        sketch_builder.add_features(batch.rows.features, batch.rows.row_hashes, batch.rows.counts)
        sketch_builder.add_connections(batch.connection_keys)
        skipped_count += batch.skipped_count
    if not sampler.class_counts:
        cause = (
            f"all {row_errors.count:,} rows were rejected"
            if row_errors.count
            else "there are no flows in the input"
        )
        raise FlowsiftError(f"{cause}; check the files")
    layout, rows, excluded_columns = select_columns(
        list(tracker.layouts.values()), sampler.get_sample(), ignore, keep, tracker.excluded_columns
    )
    return Dataset(
        layout=layout,
        rows=rows,
        files=files,
        flow_count=dict(sampler.class_counts),
        rejected_count=row_errors.count,
        skipped_count=skipped_count,
        sampled=sampler.get_sampled_strata(),
        excluded_columns=excluded_columns,
        sketch=sketch_builder.build_sketch(rows.features.names),
    )


class _LoadedBatch(NamedTuple):
    rows: DeduplicatedRows
    connection_keys: np.ndarray
    skipped_count: int


def _load_batch(classes: ClassMode, label_function: LabelFunction | None, flows: FlowBatch) -> _LoadedBatch:
    labels, sources = resolve_labels(flows, classes), np.full(len(flows), LabelSource.COLUMN, np.int8)
    if label_function:
        labels, sources = label_function(flows, labels)
    features = extract_features(flows)
    rows = DeduplicatedRows(
        features=features,
        row_hashes=features.compute_row_hashes(),
        labels=labels,
        label_sources=np.where(labels == UNLABELLED, LabelSource.COLUMN, sources).astype(np.int8),
        counts=np.ones(len(flows), np.int64),
        times=get_start_times(flows),
    )
    return _LoadedBatch(
        rows.take(flows.valid_rows).deduplicate_rows(),
        compute_connection_keys(flows, flows.valid_rows),
        len(flows.skipped),
    )
