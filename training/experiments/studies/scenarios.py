"""The data of linear-vs-nonlinear: WUSTL-EHMS and UNSW-NB15, separately, across and mixed."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from flowsift.datasets.rows import DeduplicatedRows
from training.experiments import datasets
from training.experiments.results import PAPER_PROTOCOL
from training.experiments.trials import (
    TrainTestSplit,
)

WUSTL, UNSW = datasets.WUSTL, replace(datasets.UNSW, classes="binary")
LEAKS = {WUSTL: ("Packet_num", "Sport"), UNSW: ("id",)}
PAPERS_FEATURES = """DIntPktAct DstBytes DstGap DstJitter DstLoad Dur Loss Rate SIntPktAct SrcBytes SrcGap
    SrcJitter SrcLoad Trans pDstLoss pSrcLoss""".split()
# Both come from Argus. WUSTL-EHMS's name -> UNSW-NB15's, or the columns that add up to it.
SHARED_FEATURES = {
    "Dur": "dur",
    "SrcBytes": "sbytes",
    "DstBytes": "dbytes",
    "SrcLoad": "sload",
    "DstLoad": "dload",
    "SrcJitter": "sjit",
    "DstJitter": "djit",
    "SIntPkt": "sinpkt",
    "DIntPkt": "dinpkt",
    "Rate": "rate",
    "Loss": "sloss dloss",
}
MIXED = "mixed"
# The data sets to train on, and to test on.
SCENARIOS = {
    WUSTL.name: ([WUSTL], [WUSTL]),
    UNSW.name: ([UNSW], [UNSW]),
    "WUSTL to UNSW": ([WUSTL], [UNSW]),
    "UNSW to WUSTL": ([UNSW], [WUSTL]),
    MIXED: ([WUSTL, UNSW], [WUSTL, UNSW]),
}


def load_scenario_rows(
    data_directory: Path,
    sources: list[datasets.DatasetSpec],
    shared: bool,
    protocol: str,
    row_limit: int | None,
) -> DeduplicatedRows:
    parts = []
    for source in sources:
        leaks = LEAKS[source] if protocol == PAPER_PROTOCOL else ()
        rows = (
            datasets.load_as_published(data_directory, source, leaks)
            if leaks
            else datasets.load_rows(data_directory, source)
        )
        columns = SHARED_FEATURES | ({"Packet_num": "id"} if leaks else {})
        if shared and source == UNSW:
            sums = {
                name: rows.features.select(unsw_columns.split()).numbers.sum(axis=1)
                for name, unsw_columns in columns.items()
            }
            rows = datasets.add_numeric_features(rows, sums)
        if shared or source == WUSTL:
            rows = rows.select(list(columns) if shared else [*PAPERS_FEATURES, *leaks])
        parts.append(rows)
    rows = DeduplicatedRows.concat(parts)
    # With fewer columns, more rows are copies.
    return datasets.sample_stratified(
        rows if protocol == PAPER_PROTOCOL else rows.deduplicate_rows(), row_limit, seed=0
    )


def scale_features(split: TrainTestSplit, fit_on_test_rows: bool = False) -> TrainTestSplit:
    scaler = make_pipeline(SimpleImputer(keep_empty_features=True), MinMaxScaler())
    scaler.fit(np.vstack([split.X, split.X_test]) if fit_on_test_rows else split.X)
    return TrainTestSplit(scaler.transform(split.X), split.y, scaler.transform(split.X_test), split.y_test)


def oversample_and_scale(split: TrainTestSplit) -> TrainTestSplit:
    return scale_features(split.oversample_training_rows(2 * len(split.y), seed=0))
