"""Retention and compaction."""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

import pyarrow as pa
import sqlalchemy as sa

from flowsift.errors import FlowsiftError
from flowsift.flow_store.store import StoreTransaction
from flowsift.triage.activity import delete_inactive_hosts
from flowsift.triage.findings import delete_closed_findings
from flowsift.triage.manifest import FileKind, StoreFile
from flowsift.triage.outbox import delete_delivered_events

logger = logging.getLogger(__name__)

RETAINED_KINDS: tuple[FileKind, ...] = ("flows", "records", "snapshots", "dns_answers", "server_names")
TARGET_FILE_ROWS = 1_000_000
TARGET_SERIES_ROWS = 4_000_000  # they are small, and every shard's update opens each series file
MERGE_FILE_COUNT = 8
PERIODS_PER_MAX_AGE = 28  # files of different periods are not merged, so that they expire separately
LOW_WATERMARK = 0.9  # expiry forces a full aggregation, so it frees enough not to recur at once
HOST_MAX_AGE = timedelta(days=400)


@dataclass(frozen=True)
class RetentionPolicy:
    """Age counts from when flows were stored, so an old capture is retained as long as new traffic."""

    max_age: timedelta = timedelta(days=7)
    max_size_bytes: int = 5 * 2**30
    closed_finding_max_age: timedelta = timedelta(days=90)  # also of delivered events

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value <= type(value)():
                raise FlowsiftError(f"retention {name} is {value}; expected a positive value")


def build_retention_policy(status: sa.Row | None) -> RetentionPolicy:
    """Return the policy for the limits that the detector status records."""
    default = RetentionPolicy()
    return RetentionPolicy(
        timedelta(days=status.retention_days) if status and status.retention_days else default.max_age,
        math.ceil(status.retention_gib * 2**30)
        if status and status.retention_gib
        else default.max_size_bytes,
    )


def list_expired_files(transaction: StoreTransaction, policy: RetentionPolicy) -> list[StoreFile]:
    """A file that detection has not seen never expires."""
    files = transaction.list_files(*RETAINED_KINDS)
    size_bytes = sum(
        file.size_bytes
        for file in transaction.list_files(*RETAINED_KINDS, "conversations", "series", "members")
    )
    is_too_large = size_bytes > policy.max_size_bytes
    is_too_old = any(transaction.now - file.stored_at > policy.max_age for file in files)
    # The derived files shrink with the flows.
    excess_share = 1 - LOW_WATERMARK * policy.max_size_bytes / size_bytes if is_too_large else 0
    excess_bytes = excess_share * sum(file.size_bytes for file in files)
    expired = []
    for file in files:
        is_old = is_too_old and transaction.now - file.stored_at > LOW_WATERMARK * policy.max_age
        if file.is_analyzed and (is_old or excess_bytes > 0):
            expired.append(file)
            excess_bytes -= file.size_bytes
    if expired and is_too_large:
        logger.warning(
            "the flow store has %d bytes, above max_size_bytes=%d; deleting the flows stored until %s",
            size_bytes,
            policy.max_size_bytes,
            expired[-1].stored_at.isoformat(timespec="seconds"),
        )
    return expired


def delete_expired_rows(connection: sa.Connection, policy: RetentionPolicy, now: datetime) -> None:
    delete_closed_findings(connection, now - policy.closed_finding_max_age)
    delete_delivered_events(connection, now - policy.closed_finding_max_age)
    delete_inactive_hosts(connection, now - max(HOST_MAX_AGE, policy.max_age))


def plan_compaction(transaction: StoreTransaction, policy: RetentionPolicy) -> list[list[StoreFile]]:
    """Return the groups of files to merge. Only similar sizes merge, which bounds the rewriting."""
    period_seconds = policy.max_age.total_seconds() / PERIODS_PER_MAX_AGE
    max_group_bytes = policy.max_size_bytes * (1 - LOW_WATERMARK)
    tiers = defaultdict[tuple[FileKind, float, int | None], list[StoreFile]](list)
    for file in transaction.list_files(*RETAINED_KINDS, "series"):
        if (
            file.is_analyzed
            and file.row_count < _get_target_rows(file.kind) / 2
            and file.size_bytes < max_group_bytes / 2
        ):
            period = file.stored_at.timestamp() // period_seconds
            is_current = period >= transaction.now.timestamp() // period_seconds
            tiers[file.kind, period, file.row_count.bit_length() // 3 if is_current else None].append(file)
    groups: list[list[StoreFile]] = []
    for (kind, _, tier), files in tiers.items():
        if tier is None or len(files) >= MERGE_FILE_COUNT:
            row_count, size_bytes = _get_target_rows(kind), 0
            for file in files:
                if row_count >= _get_target_rows(kind) or size_bytes + file.size_bytes > max_group_bytes:
                    groups.append([])
                    row_count = size_bytes = 0
                groups[-1].append(file)
                row_count, size_bytes = row_count + file.row_count, size_bytes + file.size_bytes
    return [group for group in groups if len(group) > 1]


def merge_files(transaction: StoreTransaction, files: list[StoreFile]) -> None:
    """`files` are of one kind, oldest first."""
    merged = pa.concat_tables(map(transaction.store.read_file, files))
    transaction.remove_files(files)
    transaction.add_file(files[0].kind, merged, stored_at=files[-1].stored_at, is_analyzed=True)


def _get_target_rows(kind: FileKind) -> int:
    return TARGET_SERIES_ROWS if kind == "series" else TARGET_FILE_ROWS
