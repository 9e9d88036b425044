"""Map a data set's label spellings to class names."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.label_words import (
    AMBIGUOUS_KEYS,
    ATTACK,
    BENIGN,
    UNLABELLED,
    clean_label,
    describe_ambiguous_label,
    is_ambiguous_label,
    normalize_label,
)
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import CategoricalColumn

ClassMode = Literal["family", "fine", "binary"]

UNKNOWN = "unknown"  # the verdict when only the novelty score reaches the threshold


class _ClassNames(NamedTuple):
    fine: str
    family: str


def resolve_labels(flows: FlowBatch, classes: ClassMode) -> np.ndarray:
    """Return a class name per row, or UNLABELLED. Rejects the rows whose label is ambiguous."""
    layout, empty = flows.layout, CategoricalColumn.create_empty(len(flows))
    columns = [flows.get_text_column(field.name) for field in layout.labels if field.name in flows.columns]
    label, detail, *_ = [*columns, empty, empty]
    for code, value in enumerate(label.values):
        if reason := find_label_error(value, layout):
            flows.reject_rows(label.codes == code, reason)
    pairs, codes = np.unique(np.int64(len(detail.values)) * label.codes + detail.codes, return_inverse=True)
    names = [
        resolve_class_name(label.values[label_code], layout, classes, detail.values[detail_code])
        for label_code, detail_code in zip(*np.divmod(pairs, len(detail.values)), strict=True)
    ]
    return np.array(names, object)[codes]


def resolve_class_name(label: str, layout: Layout, classes: ClassMode, detail: str = "") -> str:
    """Return the class of `label`. `detail` can name the attack, but never decides whether a flow is one."""
    names = _look_up_names(label, layout)
    if names.fine in (BENIGN, UNLABELLED):
        return names.fine
    if classes == "binary":
        return ATTACK
    if names.fine == ATTACK:
        detail_names = _look_up_names(detail, layout)
        if detail_names.fine not in (BENIGN, UNLABELLED, *AMBIGUOUS_KEYS):
            names = detail_names
    return names.fine if classes == "fine" else names.family


def find_label_error(label: str, layout: Layout) -> str | None:
    """Return the reason to reject a row whose label column holds `label`, if there is one."""
    if is_ambiguous_label(label) and _look_up_names(label, layout).fine != BENIGN:
        return f"label {describe_ambiguous_label(label)}, or pass it as --benign-label"
    return None


def _look_up_names(label: str, layout: Layout) -> _ClassNames:
    if clean_label(label) in map(str.lower, layout.benign):
        return _ClassNames(BENIGN, BENIGN)
    attacks = _index_attacks(layout)
    if declared := attacks.get(_make_attack_key(clean_label(label))):
        return declared
    name = normalize_label(label)
    # The corrected CIC-IDS2017 marks attacks that carried no payload as "NAME - Attempted".
    attempted = attacks.get(_make_attack_key(name).removesuffix("attempted"))
    return _ClassNames(name, attempted.family if attempted else name)


@lru_cache(maxsize=32)
def _index_attacks(layout: Layout) -> dict[str, _ClassNames]:
    return {
        _make_attack_key(spelling): _ClassNames(attack.name, family)
        for family, attacks in layout.families.items()
        for attack in parse_field_specs(attacks)
        for spelling in (attack.name, *attack.aliases)
    }


def _make_attack_key(label: str) -> str:
    """Keep ASCII letters and digits only, so that the encoding of a dash does not matter."""
    return re.sub("[^a-z0-9]", "", label.lower())
