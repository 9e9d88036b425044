"""Events for the SIEM. Each output has its own cursor, so one that is down delays no other.

Only the holder of the detector lock inserts events, so ids are committed in order and a cursor skips none.
"""

from datetime import UTC, datetime

import sqlalchemy as sa

from flowsift.triage.tables import build_upsert, outbox_cursors, outbox_events


def register_output(connection: sa.Connection, output_name: str) -> None:
    """A new output starts at the oldest retained event. `output_name` must hold no secret."""
    insert = build_upsert(connection, outbox_cursors).values(output_name=output_name, event_id=0)
    connection.execute(insert.on_conflict_do_nothing())


def remove_output(connection: sa.Connection, output_name: str) -> None:
    connection.execute(outbox_cursors.delete().where(outbox_cursors.c.output_name == output_name))


def list_pending_events(connection: sa.Connection, output_name: str, limit: int = 500) -> list[sa.Row]:
    """Return id, created_at, kind and finding of the events after the cursor of a registered output."""
    cursor = sa.select(outbox_cursors.c.event_id).where(outbox_cursors.c.output_name == output_name)
    query = outbox_events.select().where(outbox_events.c.id > connection.execute(cursor).scalar_one())
    return list(connection.execute(query.order_by(outbox_events.c.id).limit(limit)))


def acknowledge_events(connection: sa.Connection, output_name: str, last_event_id: int) -> None:
    update = outbox_cursors.update().where(
        outbox_cursors.c.output_name == output_name, outbox_cursors.c.event_id < last_event_id
    )
    connection.execute(update.values(event_id=last_event_id, delivered_at=datetime.now(UTC), last_error=None))


def record_delivery_error(connection: sa.Connection, output_name: str, message: str) -> None:
    update = outbox_cursors.update().where(outbox_cursors.c.output_name == output_name)
    connection.execute(update.values(last_error=message))


def list_outputs(connection: sa.Connection) -> list[sa.Row]:
    """Return each cursor with its `pending_count` and `oldest_pending_at`."""
    query = sa.select(
        outbox_cursors,
        sa.func.count(outbox_events.c.id).label("pending_count"),
        sa.func.min(outbox_events.c.created_at).label("oldest_pending_at"),
    ).outerjoin(outbox_events, outbox_events.c.id > outbox_cursors.c.event_id)
    return list(connection.execute(query.group_by(*outbox_cursors.c).order_by(outbox_cursors.c.output_name)))


def delete_delivered_events(connection: sa.Connection, created_before: datetime) -> None:
    is_pending = sa.exists().where(outbox_cursors.c.event_id < outbox_events.c.id)
    connection.execute(outbox_events.delete().where(outbox_events.c.created_at < created_before, ~is_pending))
