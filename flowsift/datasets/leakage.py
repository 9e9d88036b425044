"""Detect single columns that leak the label."""

import shlex
from collections.abc import Iterator, Sequence

import numpy as np

from flowsift.datasets.rows import DeduplicatedRows
from flowsift.errors import FlowsiftError
from flowsift.layouts import generic
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.label_words import BENIGN
from flowsift.schema.layout import Layout

MIN_CLASS_ROWS = 20  # with fewer rows, a column can match the label by chance
MIN_MINORITY_ROWS = 10  # sufficient for a held-out test, if the other class is larger
MAX_ROWS = 20_000
MAX_LABEL_VALUES = 64
BIN_COUNT = 64
MIN_LEAK_ACCURACY = 0.975  # balanced


def find_duplicate_label_columns(rows: DeduplicatedRows) -> list[str]:
    """Find columns that encode the label: one value on every benign row and on no attack row."""
    found = []
    for name, values, is_attack in _sample_columns(rows, MIN_CLASS_ROWS):
        distinct = np.unique(values)
        is_code = name in rows.features.text_names or np.isin(distinct, range(-1, MAX_LABEL_VALUES)).all()
        benign = np.unique(values[~is_attack])
        identifies_benign = len(benign) == 1 and benign[0] not in values[is_attack]
        if is_code and len(distinct) <= MAX_LABEL_VALUES and identifies_benign:
            found.append(name)
    return found


def find_leaking_features(rows: DeduplicatedRows) -> dict[str, float]:
    """Find columns that alone separate attacks from benign flows, with their held-out balanced accuracy."""
    found = {}
    for name, values, is_attack in _sample_columns(rows, MIN_MINORITY_ROWS):
        training, test = slice(0, None, 2), slice(1, None, 2)
        if name in rows.features.text_names:
            bins = np.unique(values, return_inverse=True)[1]
        else:
            groups = (values[training][is_attack[training] == flag] for flag in (False, True))
            edges = np.unique(
                [np.quantile(group, np.linspace(0, 1, BIN_COUNT), method="lower") for group in groups]
            )
            bins = np.searchsorted(edges[:-1] + np.diff(edges) / 2, values)
        weights = np.where(is_attack, 1 / is_attack.sum(), -1 / (~is_attack).sum())
        predicted = np.bincount(bins[training], weights[training], bins.max() + 1)[bins[test]] > 0
        accuracy = (predicted[is_attack[test]].mean() + (~predicted[~is_attack[test]]).mean()) / 2
        if accuracy >= MIN_LEAK_ACCURACY:
            found[name] = float(accuracy)
    return found


def find_leaking_columns(layout: Layout, rows: DeduplicatedRows) -> dict[str, float]:
    """A known layout's features describe behaviour, so only a table of unknown layout can leak."""
    found = find_leaking_features(rows) if layout.name == generic.LAYOUT_NAME else {}
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def describe_leaking_features(accuracies: dict[str, float]) -> str:
    columns = ", ".join(f"{name} ({accuracy:.1%})" for name, accuracy in accuracies.items())
    ignore, keep = (
        shlex.join(word for name in accuracies for word in (option, name))
        for option in ("--ignore", "--keep")
    )
    return (
        f"One column alone separates attacks from benign flows: {columns}. If it reflects how the data was "
        f"collected or labelled, train with {ignore}. If it holds on new traffic too, train with {keep}."
    )


def check_leaking_columns(layout: Layout, rows: DeduplicatedRows, keep: Sequence[str]) -> list[str]:
    """Raise unless `keep` names every leaking column. Return a model card note for each."""
    found = find_leaking_columns(layout, rows)
    kept_keys = set(map(normalize_column_name, keep))
    if unconfirmed := {
        name: value for name, value in found.items() if normalize_column_name(name) not in kept_keys
    }:
        raise FlowsiftError(describe_leaking_features(unconfirmed))
    return [
        f"{name} is a feature by --keep, and alone has a balanced accuracy of {accuracy:.1%}."
        for name, accuracy in found.items()
    ]


def _sample_columns(
    rows: DeduplicatedRows, min_class_rows: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (name, values, is_attack) for each feature, on a sample of labelled rows, benign first."""
    is_benign = rows.labels == BENIGN
    groups = [np.flatnonzero(is_benign), np.flatnonzero(rows.labelled & ~is_benign)]
    if min(map(len, groups)) < min_class_rows or sum(map(len, groups)) < 2 * MIN_CLASS_ROWS:
        return
    sample = rows.take(np.concatenate([group[:: len(group) // MAX_ROWS + 1] for group in groups]))
    is_attack, features = sample.labels != BENIGN, sample.features
    numbers = np.where(np.isnan(features.numbers), -1, features.numbers).astype(np.float64)
    for name, values in zip(features.names, (*numbers.T, *features.category_hashes.T), strict=True):
        yield name, values, is_attack
