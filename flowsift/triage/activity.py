"""When hosts and sensors were active. These records outlive the flows."""

from collections import Counter
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from flowsift.triage.tables import build_upsert, hosts, sensor_hours, sensors, upsert_rows

MAX_SENSOR_NAME_LENGTH = 200  # PostgreSQL limits the size of an index entry


def record_sensor_activity(connection: sa.Connection, records: pa.Table, now: datetime) -> None:
    names = _get_sensor_names(records).unique().to_pylist()
    upsert_rows(connection, sensors, [{"name": name, "last_received_at": now} for name in names])


def record_flow_counts(connection: sa.Connection, added_flows: pa.Table, replaced_flows: pa.Table) -> None:
    counts = _count_by_hour(added_flows)
    counts.subtract(_count_by_hour(replaced_flows))
    if rows := [
        {"sensor": name, "hour": hour, "flow_count": count} for (name, hour), count in counts.items()
    ]:
        insert = build_upsert(connection, sensor_hours)
        values = {"flow_count": sensor_hours.c.flow_count + insert.excluded.flow_count}
        connection.execute(
            insert.on_conflict_do_update(index_elements=sensor_hours.primary_key, set_=values), rows
        )


def record_hosts(connection: sa.Connection, flows: pa.Table, now: datetime) -> None:
    ends = pa.concat_tables(
        pa.table({"address": flows[name], "time": flows["start_time"]}) for name in ("src_ip", "dst_ip")
    )
    spans = ends.drop_null().group_by("address").aggregate([("time", "min"), ("time", "max")])
    if rows := spans.rename_columns(["address", "first_seen", "last_seen"]).to_pylist():
        insert = build_upsert(connection, hosts).values(updated_at=now)
        is_sqlite = connection.dialect.name == "sqlite"
        least, greatest = (sa.func.min, sa.func.max) if is_sqlite else (sa.func.least, sa.func.greatest)
        values = {
            "first_seen": least(hosts.c.first_seen, insert.excluded.first_seen),
            "last_seen": greatest(hosts.c.last_seen, insert.excluded.last_seen),
            "updated_at": insert.excluded.updated_at,
        }
        connection.execute(insert.on_conflict_do_update(index_elements=hosts.primary_key, set_=values), rows)


def get_host(connection: sa.Connection, address: str) -> sa.Row | None:
    return connection.execute(hosts.select().where(hosts.c.address == address)).first()


def list_sensors(connection: sa.Connection) -> list[sa.Row]:
    return list(connection.execute(sensors.select().order_by(sensors.c.name)))


def delete_inactive_hosts(connection: sa.Connection, updated_before: datetime) -> None:
    connection.execute(hosts.delete().where(hosts.c.updated_at < updated_before))


def _get_sensor_names(flows: pa.Table) -> pa.ChunkedArray:
    return pc.utf8_slice_codeunits(flows["sensor"].fill_null(""), 0, MAX_SENSOR_NAME_LENGTH)


def _count_by_hour(flows: pa.Table) -> Counter[tuple[str, datetime]]:
    hours = pc.floor_temporal(flows["start_time"].cast(pa.timestamp("us")), unit="hour")
    keys = pa.table({"sensor": _get_sensor_names(flows), "hour": hours.cast(flows["start_time"].type)})
    counts = keys.drop_null().group_by(["sensor", "hour"]).aggregate([([], "count_all")])
    return Counter({(row["sensor"], row["hour"]): row["count_all"] for row in counts.to_pylist()})
