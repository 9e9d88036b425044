"""The detector's durable state: flow-store files, input checkpoints and status."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from flowsift.triage.tables import checkpoints, detector_status, store_files, upsert_rows

type FileKind = Literal[
    "flows",
    "records",  # increments and one-directional records, kept to assemble their flows again
    "snapshots",  # likewise, of open connections
    "dns_answers",
    "server_names",  # from TLS and HTTP
    "changes",  # the address pairs whose conversations the next update must aggregate from all their flows
    "conversations",
    "series",  # the start times and sizes of each conversation's flows; `row_count` counts flows
    "members",  # the conversations of each open finding
]


@dataclass(frozen=True)
class StoreFile:
    name: str
    kind: FileKind
    row_count: int
    size_bytes: int
    stored_at: datetime
    is_analyzed: bool = False
    shard_index: int | None = None
    min_start_us: int | None = None
    max_start_us: int | None = None


def list_files(connection: sa.Connection, *kinds: FileKind) -> list[StoreFile]:
    """Return the files of `kinds`, or all, oldest first."""
    query = store_files.select().order_by(store_files.c.stored_at, store_files.c.name)
    rows = connection.execute(query.where(store_files.c.kind.in_(kinds)) if kinds else query)
    return [StoreFile(**row) for row in rows.mappings()]


def replace_files(
    connection: sa.Connection, removed: Iterable[StoreFile], added: Iterable[StoreFile]
) -> None:
    if names := [{"removed_name": file.name} for file in removed]:
        connection.execute(
            store_files.delete().where(store_files.c.name == sa.bindparam("removed_name")), names
        )
    upsert_rows(connection, store_files, list(map(asdict, added)))


def mark_files_analyzed(connection: sa.Connection) -> None:
    connection.execute(store_files.update().where(~store_files.c.is_analyzed).values(is_analyzed=True))


def read_checkpoints(connection: sa.Connection) -> dict[str, Any]:
    return {row.input_id: row.position for row in connection.execute(checkpoints.select())}


def save_checkpoints(connection: sa.Connection, positions: Mapping[str, Any], now: datetime) -> None:
    """A position is any JSON value. None deletes the checkpoint."""
    rows = [{"input_id": key, "position": value, "updated_at": now} for key, value in positions.items()]
    upsert_rows(connection, checkpoints, [row for row in rows if row["position"] is not None])
    if deleted_ids := [key for key, value in positions.items() if value is None]:
        connection.execute(checkpoints.delete().where(checkpoints.c.input_id.in_(deleted_ids)))


def get_detector_status(connection: sa.Connection) -> sa.Row | None:
    """Return None if no detector has opened this database."""
    return connection.execute(detector_status.select()).first()


def update_detector_status(connection: sa.Connection, **values: Any) -> None:
    connection.execute(detector_status.update().values(values))
