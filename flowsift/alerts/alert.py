"""Alerts and rejection events, independent of the SIEM format. Times are epoch milliseconds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from importlib import metadata
from operator import itemgetter
from typing import Any

from flowsift.runtime.json_columns import Column
from flowsift.runtime.text import escape_control_characters
from flowsift.schema.network import Connection, Endpoint

# A value for each alert, by the field's name in AlertGroup. The connection's fields are listed separately.
type AlertColumns = dict[str, list[Any]]

STRUCTURE_FIELDS = ("severity", "has_own_time", "protocol", "src_ip_version", "dst_ip_version")
OPTIONAL_FIELDS = (
    *("start", "destinations", "destination_ports", "community_id", "uid"),
    *("src_address", "src_port", "dst_address", "dst_port"),
)
MAX_TEXT_LENGTH = 200
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def sanitize_text(text: str) -> str:
    """Truncate untrusted text and escape its control characters."""
    if not text.isprintable():
        text = escape_control_characters(text[: MAX_TEXT_LENGTH + 1])
    return text if len(text) <= MAX_TEXT_LENGTH else text[: MAX_TEXT_LENGTH - 3] + "..."


def format_iso_time(milliseconds: int) -> str:
    return f"{_format_second(milliseconds // 1000)}.{milliseconds % 1000:03}Z"


@lru_cache(maxsize=4096)
def _format_second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat()[:-6]


@cache
def get_product_version() -> str:
    return metadata.version("flowsift")


def drop_none_values(**fields: object) -> dict[str, Any]:
    """Both formats omit unknown fields instead of writing null."""
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, slots=True)
class AlertGroup:
    """Alerts whose events have one structure, so that a format builds one document for all of them.

    An alert is the attack flows of one source and class. The highest-scoring flow represents them.
    """

    model: str
    created: int
    id: Column[str]
    key: Column[str]
    title: Column[str]
    message: Column[str]
    label: Column[str]
    severity: str  # one of SEVERITY_NAMES
    count: Column[int]
    start: Column[int] | None  # None if no merged flow has a time
    end: Column[int] | None
    destinations: Column[int] | None
    destination_ports: Column[int] | None
    # The representative flow
    record: Column[int]
    time: Column[int]  # equals `created` unless `has_own_time`, because both formats require an event time
    has_own_time: bool
    score: Column[float]
    probability: Column[float] | None  # None if the model has no calibration
    connection: Connection  # its addresses and ports are columns
    community_id: Column[str] | None
    uid: Column[str] | None
    reasons: Column[list[dict[str, Any]]]

    def build_details(self) -> dict[str, Any]:
        """Return the fields that neither schema defines. Both formats embed them unchanged."""
        return drop_none_values(
            key=self.key,
            label=self.label,
            score=self.score,
            probability=self.probability,
            model=self.model,
            count=self.count,
            destinations=self.destinations,
            destination_ports=self.destination_ports,
            record=self.record,
            flow_uid=self.uid,
            time_source="flow" if self.has_own_time else "received",
            reasons=self.reasons,
        )


def split_by_structure(
    columns: AlertColumns, model: str, created: int
) -> Iterator[tuple[list[int], AlertGroup]]:
    """Yield the groups with their indices in `columns`. Which fields are None is part of the structure."""
    keys = [columns[name] for name in STRUCTURE_FIELDS]
    for name in OPTIONAL_FIELDS:
        if not all(columns[name]) and 0 < columns[name].count(None) < len(columns[name]):
            keys.append([value is None for value in columns[name]])
    indices_by_key = defaultdict(list)
    for index, key in enumerate(zip(*keys, strict=True)):
        indices_by_key[key].append(index)
    for indices in indices_by_key.values():
        select = itemgetter(*indices) if len(indices) > 1 else itemgetter(slice(indices[0], indices[0] + 1))
        fields: dict[str, Any] = {
            name: values[indices[0]]
            if name in STRUCTURE_FIELDS or values[indices[0]] is None
            else Column(select(values))
            for name, values in columns.items()
            if name != "is_batch_scoped"
        }
        source, destination = (
            Endpoint(*(fields.pop(f"{side}_{name}") for name in ("address", "ip_version", "port")))
            for side in ("src", "dst")
        )
        connection = Connection(
            source if source.address else None,
            destination if destination.address else None,
            fields.pop("protocol"),
        )
        yield indices, AlertGroup(model, created, connection=connection, **fields)


@dataclass(slots=True)
class RejectedRecordsEvent:
    """One request's records without a verdict. `count` is None if its body could not be parsed."""

    id: str
    time: int
    model: str
    count: int | None
    examples: list[dict[str, Any]]

    @property
    def message(self) -> str:
        subject = {None: "A request", 1: "1 record"}.get(self.count, f"{self.count} records")
        return f"{subject} could not be scored: {self.examples[0]['error']}"

    def build_details(self) -> dict[str, Any]:
        return drop_none_values(model=self.model, count=self.count, examples=self.examples)
