"""Read files for native or for canonical features. Every command converts its sources here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from flowsift.errors import FlowsiftError
from flowsift.layouts import canonical, generic
from flowsift.layouts.canonical_features import INPUT_RULES
from flowsift.readers.layout_detection import LabelOptions, detect_file_layout
from flowsift.readers.partitions import Partition, map_batches, read_partitions
from flowsift.readers.row_errors import RowErrorReporter
from flowsift.readers.sources import Location, is_rereadable, list_files
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode
from flowsift.schema.layout import Layout
lazy from flowsift.connections.converted_partitions import convert_partitions
lazy from flowsift.readers.cluster_reading import map_batches_on_cluster

FeatureSet = Literal["native", "canonical"]

TRAINING_LAYOUT = replace(
    canonical.LAYOUT,
    fields=tuple(canonical.LAYOUT.column_index.fields_by_name[rule.name] for rule in INPUT_RULES),
)


def read_model_partitions(
    paths: Iterable[Location],
    layout: Layout,
    labels: LabelOptions | None = None,
    classes: ClassMode | None = None,
) -> Iterator[Partition]:
    """Yield partitions with a stored model's `layout`. Pass `classes` to read the label columns."""
    if layout.name != canonical.LAYOUT.name:
        return read_partitions(paths, layout, labels)
    labels = labels if labels and labels.column else replace(labels or LabelOptions(), required=False)
    return convert_partitions(
        read_partitions(paths, labels=labels, live=True), layout, classes, bool(classes)
    )


def map_model_batches[Result](
    function: Callable[[FlowBatch], Result],
    paths: Iterable[Location],
    layout: Layout,
    error_reporter: RowErrorReporter,
    cluster: str | None,
    labels: LabelOptions | None = None,
    classes: ClassMode | None = None,
) -> Iterator[tuple[int, Result]]:
    """`map_batches` of `read_model_partitions`, for a picklable `function`."""
    if cluster and layout.name != canonical.LAYOUT.name:  # canonical flows are paired across files
        return map_batches_on_cluster(
            function, paths, layout, labels or LabelOptions(), error_reporter, cluster
        )
    partitions = read_model_partitions(paths, layout, labels, classes)
    return map_batches(function, partitions, error_reporter, cluster, picklable=True)


def adapt_model_partitions(partitions: Iterable[Partition], layout: Layout) -> Iterator[Partition]:
    """Give partitions that were read without a model the fields of its `layout`."""
    if layout.name == canonical.LAYOUT.name:
        return convert_partitions(partitions, layout)
    return (replace(each, layout=replace(each.layout, fields=layout.fields)) for each in partitions)


class FeatureSelector:
    """Applies one feature set to `paths`. By default, it is native only if they are one native source."""

    def __init__(self, paths: Sequence[Location], features: FeatureSet | None = None) -> None:
        self._paths = paths
        self._features = features

    def prepare_partitions(
        self, partitions: Iterable[Partition], classes: ClassMode | None
    ) -> Iterator[Partition]:
        """Convert `partitions` if the features are canonical. Label columns are read only with `classes`."""
        partitions = iter(partitions)
        if (first := next(partitions, None)) is None:
            return
        self._features = self._features or self._choose_default(first.layout)
        partitions = chain([first], partitions)
        if self._features == "canonical":
            yield from convert_partitions(partitions, TRAINING_LAYOUT, classes, keep_native_fields=True)
            return
        for partition in partitions:
            if partition.layout.default_features == "canonical":
                raise FlowsiftError(
                    f"{partition.path} holds {partition.layout.title} flows, which have no native features; "
                    "train with --features canonical"
                )
            yield partition

    def _choose_default(self, first_layout: Layout) -> FeatureSet:
        is_mappable = first_layout.to_records and first_layout.name != generic.LAYOUT_NAME
        if first_layout.default_features == "canonical" or not is_mappable:
            return first_layout.default_features
        paths = [path for path, _ in list_files(self._paths)]
        layouts = map(detect_file_layout, filter(is_rereadable, paths)) if len(paths) > 1 else ()
        is_mixed = any(
            layout and layout.to_records and layout.name != first_layout.name for layout in layouts
        )
        return "canonical" if is_mixed else "native"
