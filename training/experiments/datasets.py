"""Locate, load and sample the public data sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from flowsift.datasets.loading import load_dataset
from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.features.matrix import FeatureMatrix
from flowsift.readers.partitions import read_batches
from flowsift.schema.batch import FlowBatch
from flowsift.schema.class_names import ClassMode, resolve_labels
from flowsift.schema.connection_view import get_start_times
from flowsift.schema.parsing import parse_number, parse_numbers
from training.splitting.labels import compute_stratified_order
from training.splitting.rows import split_holdout

TIME_COLUMN = "time"
UNLIMITED_ROWS = 2**62


@dataclass(frozen=True)
class DatasetSpec:
    """`patterns` are globs under the data directory. A file may also be gzipped."""

    name: str
    patterns: tuple[str, ...]
    classes: ClassMode = "family"

    def list_files(self, data_directory: Path) -> list[Path]:
        files = []
        for pattern in self.patterns:
            matches = sorted(data_directory.glob(pattern)) or sorted(data_directory.glob(pattern + ".gz"))
            if not matches:
                raise FlowsiftError(
                    f"{self.name} is missing: there is no {data_directory / pattern}, plain or .gz. "
                    "docs/results.md lists its source and its expected path under --data."
                )
            files += matches
        return files


NSL_KDD_TRAIN = DatasetSpec("NSL-KDD", ("nsl-kdd/KDDTrain+.txt",))
NSL_KDD_TEST = DatasetSpec("NSL-KDD test", ("nsl-kdd/KDDTest+.txt",))
KDD99 = DatasetSpec("KDD Cup 1999", ("kddcup99/kddcup.data_10_percent",))
KDD99_TEST = DatasetSpec("KDD Cup 1999 test", ("kddcup99/corrected",))
UNSW = DatasetSpec("UNSW-NB15", ("unsw-nb15/UNSW_NB15_testing-set.csv",))
WUSTL = DatasetSpec("WUSTL-EHMS", ("wustl-ehms-2020/*.csv",), "binary")
IDS2017 = DatasetSpec("CIC-IDS2017", ("cic-ids2017/*.csv",))
IDS2017_CORRECTED = DatasetSpec("CIC-IDS2017 corrected", ("cic-ids2017-corrected/*.csv",), "fine")
DDOS2019 = DatasetSpec("CIC-DDoS2019", ("cic-ddos2019/parquet/*.parquet",))
DDOS2019_CSV = DatasetSpec("CIC-DDoS2019 CSV", ("cic-ddos2019/*.csv",))
IOT23 = DatasetSpec("IoT-23", ("zeek/iot23*.labeled",))


def load_rows(data_directory: Path, source: DatasetSpec) -> DeduplicatedRows:
    """Load the distinct labelled rows without identifiers, as `flowsift train` does."""
    return _load_cached(source, _add_modification_times(source.list_files(data_directory)), None)


def load_as_published(
    data_directory: Path, source: DatasetSpec, leaks: Sequence[str] = ()
) -> DeduplicatedRows:
    """Load every labelled flow, including duplicates, with the identifiers in `leaks` as features."""
    return _load_cached(source, _add_modification_times(source.list_files(data_directory)), tuple(leaks))


def load_train_test_split(
    data_directory: Path,
    source: DatasetSpec,
    seed: int,
    train_row_limit: int | None = None,
    test_row_limit: int | None = None,
) -> tuple[DeduplicatedRows, DeduplicatedRows]:
    """A stratified 80/20 split of the distinct rows, with equal features on one side."""
    rows = load_rows(data_directory, source)
    train, test = split_holdout(rows, seed=seed)
    return sample_stratified(rows.take(train), train_row_limit, seed), sample_stratified(
        rows.take(test), test_row_limit, seed
    )


def sample_stratified(rows: DeduplicatedRows, row_limit: int | None, seed: int) -> DeduplicatedRows:
    """A stratified sample of at most `row_limit` rows."""
    return (
        rows
        if row_limit is None
        else rows.take(np.sort(compute_stratified_order(rows.labels, seed)[:row_limit]))
    )


def add_numeric_features(rows: DeduplicatedRows, columns: dict[str, np.ndarray]) -> DeduplicatedRows:
    """Append `columns` as numeric features."""
    numbers = np.column_stack([rows.features.numbers, *columns.values()]).astype(np.float32)
    names = (*rows.features.numeric_names, *columns)
    features = FeatureMatrix(names, rows.features.text_names, numbers, rows.features.category_hashes)
    return replace(rows, features=features, row_hashes=features.compute_row_hashes())


def _add_modification_times(files: list[Path]) -> tuple[tuple[Path, int], ...]:
    """The times are part of the cache key, because a cluster worker outlives a run."""
    return tuple((path, path.stat().st_mtime_ns) for path in files)


@lru_cache(maxsize=4)
def _load_cached(
    source: DatasetSpec, files: tuple[tuple[Path, int], ...], leaks: tuple[str, ...] | None
) -> DeduplicatedRows:
    paths = [path for path, _ in files]
    if leaks is None:
        rows = load_dataset(paths, source.classes, max_rows=UNLIMITED_ROWS).rows
    else:
        rows = DeduplicatedRows.concat(
            [_build_rows_with_leaks(leaks, flows, source.classes) for flows in read_batches(paths)]
        )
        if TIME_COLUMN in leaks:  # use ranks, because float32 cannot resolve epoch timestamps
            rows = add_numeric_features(rows, {TIME_COLUMN: rows.times.argsort(kind="stable").argsort()})
    rows = rows.take(np.flatnonzero(rows.labelled))
    if len(set(rows.labels)) < 2:
        raise FlowsiftError(f"{paths[0]} has fewer than two classes, so it is not {source.name}")
    return rows


def _build_rows_with_leaks(leaks: Sequence[str], flows: FlowBatch, classes: ClassMode) -> DeduplicatedRows:
    features, ones = extract_features(flows), np.ones(len(flows), np.int64)
    rows = DeduplicatedRows(
        features,
        features.compute_row_hashes(),
        resolve_labels(flows, classes),
        0 * ones,
        ones,
        get_start_times(flows),
    )
    names = [name for name in leaks if name != TIME_COLUMN]
    if missing_columns := [name for name in names if name not in flows.columns]:
        raise FlowsiftError(
            f"{flows.path} has no {missing_columns[0]} column, which the paper's protocol uses"
        )
    columns = {name: parse_numbers(flows.columns[name], parse_number)[0] for name in names}
    return add_numeric_features(rows, columns).take(flows.valid_rows)
