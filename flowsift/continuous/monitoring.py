"""The following detector's Prometheus metrics, and its log of silent sensors."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from flowsift.errors import FlowsiftError
from flowsift.flow_store import inbox
from flowsift.flow_store.maintenance import build_retention_policy
from flowsift.flow_store.storage import Storage, StorageError
from flowsift.triage import activity, manifest, outbox
from flowsift.triage.database import Database, DatabaseError

logger = logging.getLogger(__name__)

SENSOR_TIMEOUT = timedelta(minutes=30)
MAX_SENSOR_SERIES = 10_000  # sensor names come from the input


class SilenceMonitor:
    """Logs once when a sensor exceeds SENSOR_TIMEOUT without a flow, and once when it resumes."""

    def __init__(self) -> None:
        self._silent_names: set[str] = set()

    def check_sensors(self, database: Database, now: datetime) -> None:
        with database.read() as connection:
            sensors = activity.list_sensors(connection)
        for sensor in sensors:
            name, is_silent = sensor.name, now - sensor.last_received_at > SENSOR_TIMEOUT
            title = f"Sensor {name!r}" if name else "The unnamed sensor"
            if is_silent and name not in self._silent_names:
                self._silent_names.add(name)
                logger.warning(f"{title} has sent no flow since {sensor.last_received_at:%F %T} UTC.")
            elif not is_silent and name in self._silent_names:
                self._silent_names.remove(name)
                logger.warning(f"{title} is sending flows again.")


class DetectorCollector(Collector):
    """Reads the database on each scrape, so the values stay current while an update is stalled."""

    def __init__(self) -> None:
        self._database: Database | None = None

    @contextmanager
    def attach_database(self, database: Database) -> Iterator[None]:
        self._database = database
        try:
            yield
        finally:
            self._database = None

    def collect(self) -> list[GaugeMetricFamily]:
        gauges, status = [], None
        try:
            if database := self._database:
                with database.read() as connection:
                    status = manifest.get_detector_status(connection)
                    gauges = [*_collect_status(connection, status), *_collect_activity(connection)]
        except DatabaseError as error:
            logger.warning(f"Metrics omit the database: {error}")
        return [
            GaugeMetricFamily(
                "flowsift_detector_active",
                "Whether it has the lock and reads the database.",
                int(bool(gauges)),
            ),
            *gauges,
            *(_collect_inbox(status.store_location) if status else ()),
        ]


@contextmanager
def serve_metrics(collector: DetectorCollector, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise FlowsiftError(
            f"cannot listen on --metrics-host {host}, --metrics-port {port}: {error.strerror}"
        ) from error
    with server:
        try:
            yield
        finally:
            server.shutdown()


def _collect_status(connection: sa.Connection, status: sa.Row | None) -> Iterator[GaugeMetricFamily]:
    yield GaugeMetricFamily(
        "flowsift_detector_last_success_timestamp_seconds",
        "Time of the last successful update; 0 before the first.",
        status.last_success_at.timestamp() if status and status.last_success_at else 0,
    )
    store_bytes = sum(file.size_bytes for file in manifest.list_files(connection))
    yield GaugeMetricFamily("flowsift_store_bytes", "Size of the flow store, without its inbox.", store_bytes)
    limit_bytes = build_retention_policy(status).max_size_bytes
    yield GaugeMetricFamily("flowsift_store_limit_bytes", "Retention limit.", limit_bytes)
    if status:
        yield GaugeMetricFamily("flowsift_store_flows", "Retained flows.", status.flow_count or 0)
        if (lag_seconds := (status.details or {}).get("lag_seconds")) is not None:
            yield GaugeMetricFamily(
                "flowsift_detector_lag_seconds", "Time from the last read to its findings.", lag_seconds
            )


def _collect_activity(connection: sa.Connection) -> list[GaugeMetricFamily]:
    now = datetime.now(UTC)
    depth = GaugeMetricFamily("flowsift_outbox_events", "Undelivered events.", labels=["output"])
    age = GaugeMetricFamily(
        "flowsift_outbox_oldest_event_age_seconds", "Age of the oldest undelivered event.", labels=["output"]
    )
    for output in outbox.list_outputs(connection):
        depth.add_metric([output.output_name], output.pending_count)
        age.add_metric([output.output_name], (now - (output.oldest_pending_at or now)).total_seconds())
    last_flow = GaugeMetricFamily(
        "flowsift_sensor_last_flow_timestamp_seconds", "When its last flow was stored.", labels=["sensor"]
    )
    sensors = sorted(activity.list_sensors(connection), key=lambda sensor: sensor.last_received_at)
    for sensor in sensors[-MAX_SENSOR_SERIES:]:
        last_flow.add_metric([sensor.name], sensor.last_received_at.timestamp())
    return [depth, age, last_flow]


def _collect_inbox(store_location: str) -> Iterator[GaugeMetricFamily]:
    try:
        inbox_bytes = sum(inbox.list_batches(Storage(store_location)).values())
    except StorageError as error:
        logger.warning(f"Metrics omit the inbox: {error}")
    else:
        yield GaugeMetricFamily("flowsift_inbox_bytes", "Ingested batches not yet stored.", inbox_bytes)
