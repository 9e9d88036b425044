"""The current schema. A change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, Index, Table
from sqlalchemy.dialects import postgresql, sqlite


class UtcTime(sa.TypeDecorator[datetime]):
    """An aware time, which SQLite cannot store."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class Text(sa.TypeDecorator[str]):
    """Text from logs or users. PostgreSQL rejects NUL, which would block every later update."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


def _require(name: str, column_type: Any, *constraints: Any, **options: Any) -> Column:
    return Column(name, column_type, *constraints, nullable=False, **options)


def _create_serial_id() -> Column:
    """SQLite generates values only for INTEGER, which has 64 bits there."""
    return Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def build_upsert(connection: sa.Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Return an INSERT that has `excluded` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert_rows(connection: sa.Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Insert `rows`, or overwrite the given columns where the primary key exists."""
    if rows:
        insert = build_upsert(connection, table)
        values = {name: insert.excluded[name] for name in rows[0] if name not in table.primary_key.columns}
        connection.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=values), rows)


metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    }
)

findings = Table(
    "findings",
    metadata,
    Column("id", Text, primary_key=True),
    _require("type", Text),
    _require("severity", Text),
    _require("score", sa.Double),
    _require("direction", Text),
    Column("first_seen", UtcTime),
    Column("last_seen", UtcTime),
    _require("flow_count", sa.BigInteger),
    _require("digest", sa.BigInteger),  # of the document, to skip unchanged findings
    _require("is_open", sa.Boolean),  # whether the retained flows still produce it
    _require("status", Text),  # see decisions.Status
    Column("decision_id", sa.BigInteger),  # the decision in effect
    Column("notified_severity", Text),  # the highest sent to the outbox since it opened
    _require("opened_at", UtcTime),
    _require("updated_at", UtcTime),
    _require("search_text", Text),
    # Includes the filter columns, so that a page is selected without reading rejected rows.
    Index(
        "ix_findings_rank", "score", "id", "is_open", "status", "severity", "type", "direction", "last_seen"
    ),
    Index(None, "is_open", "status", "severity"),
    Index(None, "updated_at"),
)
# Separate from `findings`, whose rows a search scans.
finding_documents = Table(
    "finding_documents",
    metadata,
    Column("finding_id", sa.ForeignKey(findings.c.id, ondelete="CASCADE"), primary_key=True),
    _require("document", sa.JSON),  # a row of FINDING_SCHEMA, with ISO 8601 times
)
finding_addresses = Table(
    "finding_addresses",
    metadata,
    Column("finding_id", sa.ForeignKey(findings.c.id, ondelete="CASCADE"), primary_key=True),
    Column("address_key", sa.LargeBinary, primary_key=True),  # a network is a range of these keys
    Index(None, "address_key", "finding_id"),
)
finding_history = Table(
    "finding_history",
    metadata,
    _create_serial_id(),
    _require("finding_id", sa.ForeignKey(findings.c.id, ondelete="CASCADE"), index=True),
    _require("created_at", UtcTime),
    _require("change", Text),  # opened, rescored, grew or closed
    _require("severity", Text),
    _require("score", sa.Double),
    _require("flow_count", sa.BigInteger),
)
# Append-only, and without a foreign key to findings or users: a decision outlives both.
decisions = Table(
    "decisions",
    metadata,
    _create_serial_id(),
    _require("subject_type", Text),  # finding or flow
    _require("subject_id", Text, index=True),
    _require("author", Text),
    _require("created_at", UtcTime),
    Column("verdict", Text),  # null in a row that undoes another
    Column("class_name", Text),
    _require("comment", Text),
    Column("undone_id", sa.ForeignKey("decisions.id"), unique=True),
    Column("snapshot", sa.JSON(none_as_null=True)),  # the subject when it was decided: the training row
)
outbox_events = Table(
    "outbox_events",
    metadata,
    _create_serial_id(),
    _require("created_at", UtcTime),
    _require("kind", Text),  # opened, severity_rose or closed
    _require("finding", sa.JSON),
    sqlite_autoincrement=True,  # a reused id would be behind the cursors
)
outbox_cursors = Table(
    "outbox_cursors",
    metadata,
    Column("output_name", Text, primary_key=True),
    _require("event_id", sa.BigInteger),  # the last one delivered
    Column("delivered_at", UtcTime),
    Column("last_error", Text),
)
hosts = Table(
    "hosts",
    metadata,
    Column("address", Text, primary_key=True),
    _require("first_seen", UtcTime),
    _require("last_seen", UtcTime),
    _require("updated_at", UtcTime),
)
sensors = Table(
    "sensors",
    metadata,
    Column("name", Text, primary_key=True),  # empty for flows that name no sensor
    _require("last_received_at", UtcTime),
)
sensor_hours = Table(
    "sensor_hours",
    metadata,
    Column("hour", UtcTime, primary_key=True),  # of the flows' start times
    Column("sensor", Text, primary_key=True),
    _require("flow_count", sa.BigInteger),
)
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("input_id", Text, primary_key=True),
    _require("position", sa.JSON),  # defined by the reader of the input
    _require("updated_at", UtcTime),
)
store_files = Table(
    "store_files",
    metadata,
    Column("name", Text, primary_key=True),
    _require("kind", Text),  # see manifest.FileKind
    _require("row_count", sa.BigInteger),
    _require("size_bytes", sa.BigInteger),
    _require("stored_at", UtcTime),
    _require("is_analyzed", sa.Boolean),  # whether an update has seen its rows
    Column("shard_index", sa.Integer),
    Column("min_start_us", sa.BigInteger),
    Column("max_start_us", sa.BigInteger),
)
detector_status = Table(
    "detector_status",
    metadata,
    Column("id", sa.Integer, primary_key=True, autoincrement=False),  # one row
    _require("store_id", Text),  # this database's directory in the flow store
    _require("store_location", Text),
    Column("retention_days", sa.Double),  # the last limits that a run gave; null means the default
    Column("retention_gib", sa.Double),
    Column("aggregation_version", Text),  # null when the stored conversations must be rebuilt
    Column("last_success_at", UtcTime),
    Column("last_error_at", UtcTime),
    Column("last_error", Text),
    Column("update_seconds", sa.Double),
    Column("flow_count", sa.BigInteger),
    Column("conversation_count", sa.BigInteger),
    Column("local_addresses", Text),
    Column("details", sa.JSON),  # for the console, such as rejected rows and the model in use
)
suppression_rules = Table(
    "suppression_rules",
    metadata,
    _create_serial_id(),
    Column("src_network", Text),  # a null condition matches everything
    Column("dst_network", Text),
    Column("domain", Text),
    Column("dst_port", sa.Integer),
    Column("finding_type", Text),
    _require("reason", Text),
    _require("author", Text),
    _require("created_at", UtcTime),
    Column("expires_at", UtcTime),
    Column("revoked_at", UtcTime),
    Column("revoked_by", Text),
)
# The findings that a rule covered completely when it was created.
suppressed_findings = Table(
    "suppressed_findings",
    metadata,
    Column("finding_id", sa.ForeignKey(findings.c.id, ondelete="CASCADE"), primary_key=True),
    Column("rule_id", sa.ForeignKey(suppression_rules.c.id), primary_key=True),
)
users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    _require("role", Text),  # viewer, analyst or admin
    Column("password_hash", Text),  # null for an account that signs in by link
    _require("created_at", UtcTime),
)
sessions = Table(
    "sessions",
    metadata,
    Column("token_hash", Text, primary_key=True),
    _require("user_name", sa.ForeignKey(users.c.name, ondelete="CASCADE"), index=True),
    _require("kind", Text),  # session, link or api
    _require("created_at", UtcTime),
    _require("expires_at", UtcTime),
)
signing_keys = Table(
    "signing_keys",
    metadata,
    Column("purpose", Text, primary_key=True),
    _require("secret", Text),
)
jobs = Table(
    "jobs",
    metadata,
    _create_serial_id(),
    _require("kind", Text),
    _require("state", Text, index=True),  # queued, running, succeeded or failed
    _require("author", Text),
    _require("created_at", UtcTime),
    _require("updated_at", UtcTime),
    Column("progress", sa.Double),  # 0 to 1
    Column("message", Text),
    Column("parameters", sa.JSON),
    Column("result", sa.JSON),
)
