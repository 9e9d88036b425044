"""Constraints on a layout's records. `validation`, `absent_fields` and `events` apply them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from flowsift.schema.parsing import CategoricalColumn, NumericColumns, TextColumns

if TYPE_CHECKING:
    from flowsift.schema.duration_units import DurationUnitConverter

# Selects rows by field values. Fields that the layout does not read are NaN or empty.
type RowPredicate = Callable[[NumericColumns, TextColumns], np.ndarray]
type ValueRange = tuple[float, float]  # inclusive

NON_NEGATIVE = (0, math.inf)
PORT_RANGE = (0, 65535)


@dataclass(frozen=True)
class PresenceRule:
    """When a sensor writes an optional field. Distinguishes an absent column from an omitted value."""

    name: str
    # Rows that always have a value. Each is rejected without one, independently of its batch.
    required: RowPredicate | None = None
    # Rows that may have a value. A table with such a row must have the column.
    possible: RowPredicate | None = None
    # Rows that nearly always have a value. They are the evidence in JSON, which has no header.
    typical: RowPredicate | None = None
    derived_features: tuple[str, ...] = ()


@dataclass(frozen=True)
class LayoutRules:
    ranges: Mapping[str, ValueRange] = field(default_factory=dict, hash=False)
    presence: tuple[PresenceRule, ...] = ()
    # Statistics, and the rows with too few packets to define them. There, a missing value is 0.
    undefined_statistics: tuple[tuple[tuple[str, ...], RowPredicate], ...] = field(default=(), compare=False)
    flow_events: tuple[str, ...] = ()  # values of the event column that mark a flow, besides `Layout.event`
    snapshot_events: tuple[str, ...] = ()  # values that mark an interim record of an open connection
    aggregate_events: tuple[str, ...] = ()  # values that mark the sum of several connections
    # From a FlowBatch: by reason, a mask of the non-flow records that no single column marks.
    find_non_flows: Callable[[Any], Mapping[str, np.ndarray]] | None = None
    # Converts or rejects the rows of a FlowBatch whose values show that a JSON writer changed a unit.
    check_json_units: DurationUnitConverter | None = None
    # Where tools share columns but measure differently: by tool name, the rows that only it can write.
    detect_meters: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]] | None = None


def match_values(text: CategoricalColumn, *values: str) -> np.ndarray:
    """Return a mask of the rows whose text is one of `values`."""
    return text.map_to_array(values.__contains__, bool)
