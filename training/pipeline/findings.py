"""Train a model from findings and labels in memory, such as those of a findings database."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from flowsift.datasets.column_selection import select_columns
from flowsift.datasets.loading import Dataset
from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.layouts.finding import LAYOUT
from flowsift.readers.arrow import read_table
from flowsift.schema.class_names import find_label_error, resolve_class_name
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.label_words import UNLABELLED
from training.pipeline.data import TrainingData
from training.pipeline.finding_fit import check_finding_rows
from training.pipeline.job import TrainingResult, train_method
from training.pipeline.request import TrainingOptions


def train_finding_model(
    findings: pa.Table,
    labels: Mapping[str, str],
    method: str = "auto",
    options: TrainingOptions | None = None,
    sources: Sequence[str] = (),
) -> TrainingResult:
    """`labels` maps ids of `findings` to benign, attack or an attack's name. The result is not stored.

    `sources` is the findings' origin, for the model card.
    """
    options = options or TrainingOptions()
    for finding_id, label in labels.items():
        if error := find_label_error(label, LAYOUT):
            raise FlowsiftError(f"finding {finding_id}: {error}")
    names = [
        resolve_class_name(labels.get(finding_id, UNLABELLED), LAYOUT, options.class_mode)
        for finding_id in findings["id"].to_pylist()
    ]
    batch = read_table(findings, LAYOUT)
    features = extract_features(batch)
    rows = DeduplicatedRows(
        features=features,
        row_hashes=features.compute_row_hashes(),
        labels=np.array(names, object),
        label_sources=np.full(len(batch), LabelSource.CHOSEN, np.int8),
        counts=np.ones(len(batch), np.int64),
        times=get_start_times(batch),
    ).take(batch.valid_rows)
    check_finding_rows(rows)
    layout, selected_rows, excluded_columns = select_columns([LAYOUT], rows, (), (), {})
    dataset = Dataset(
        layout=layout,
        rows=selected_rows,
        files=list(sources),
        flow_count=dict(Counter(rows.labels)),
        rejected_count=len(batch.errors),
        skipped_count=0,
        sampled={},
        excluded_columns=excluded_columns,
    )
    return train_method(TrainingData(dataset), options, method)
