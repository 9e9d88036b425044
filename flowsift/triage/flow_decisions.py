"""Decisions on flows. Each one's snapshot is a row of a label file, so it outlives the stored flows."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime

import sqlalchemy as sa

from flowsift.triage.decisions import Verdict
from flowsift.triage.tables import decisions

# A row with a fingerprint selects that flow, and its other cells only describe it.
SELECTOR_COLUMNS = tuple(
    "time source destination port protocol address start end uid community_id fingerprint flow_data".split()
)


def record_flow_decision(
    connection: sa.Connection,
    cells: Mapping[str, str],
    verdict: Verdict,
    author: str,
    *,
    class_name: str | None = None,
    comment: str = "",
) -> int:
    """Append a decision on the flows that `cells`, keyed by SELECTOR_COLUMNS, select. Return its id."""
    insert = decisions.insert().values(
        subject_type="flow",
        subject_id=get_subject_id(cells),
        author=author,
        created_at=datetime.now(UTC),
        verdict=verdict,
        class_name=class_name,
        comment=comment,
        snapshot={name: cells[name] for name in SELECTOR_COLUMNS if cells.get(name)},
    )
    return connection.execute(insert.returning(decisions.c.id)).scalar_one()


def get_subject_id(cells: Mapping[str, str]) -> str:
    conditions = "\n".join(cells.get(name, "") for name in SELECTOR_COLUMNS)
    return cells.get("fingerprint") or f"rule-{hashlib.sha256(conditions.encode()).hexdigest()[:20]}"
