"""A change in a finding's state, independent of the SIEM format. Times are epoch milliseconds."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from flowsift.alerts.alert import drop_none_values, sanitize_text
from flowsift.schema.network import Connection, Endpoint

type FindingChange = Literal["opened", "escalated", "closed"]

_DETAIL_NAMES = (
    "reasons",
    "other_signs",
    "domains",
    "indicator",
    "predicted_class",
    "top_sources",
    "top_destinations",
    "top_ports",
    "sample_flow_ids",
)


@dataclass(frozen=True)
class FindingAlert:
    finding: Mapping[str, Any]  # a row of FINDING_SCHEMA
    created: int
    change: FindingChange = "opened"
    sequence: int = 0  # distinguishes the events of one finding

    @property
    def event_id(self) -> str:
        return f"{self.finding['id']}-{self.sequence}"

    @property
    def message(self) -> str:
        return sanitize_text(self.finding["summary"])

    @property
    def connection(self) -> Connection:
        source = Endpoint.parse(self.finding["src_ip"], None)
        destination = Endpoint.parse(self.finding["dst_ip"], self.finding["dst_port"])
        return Connection(source, destination, self.finding["evidence"]["protocol"])

    def get_time(self, name: Literal["first_seen", "last_seen"]) -> int | None:
        time: datetime | None = self.finding[name]
        return round(time.timestamp() * 1000) if time else None

    def build_details(self) -> dict[str, Any]:
        """Return the fields that neither format defines."""
        finding, evidence = self.finding, self.finding["evidence"]
        return drop_none_values(
            finding_id=finding["id"],
            finding_type=finding["type"],
            change=self.change,
            severity=finding["severity"],
            score=finding["score"],
            direction=finding["direction"],
            count=finding["flow_count"],
            # Flow alerts use `reasons` for objects of another shape, which an index could not map too.
            evidence={name: evidence[name] for name in _DETAIL_NAMES if evidence[name]},
        )
