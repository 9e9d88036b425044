"""Whether flows arrive, detection runs and events are delivered."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.triage import activity, manifest, outbox
from flowsift.triage.tables import sensor_hours
from service.console.charts import build_hourly_chart
from service.console.dependencies import AppDatabase, AppFlowReader
from service.console.drift import ModelInUse
from service.console.health import SILENCE_THRESHOLD, list_delivery_problems, list_detector_problems
from service.console.rendering import format_age, render_page
from service.console.routes.models import list_models_in_use

CHART_HOURS = 48

router = APIRouter(tags=["Status"])


class UpdateDetails(BaseModel):
    lag_seconds: float | None = Field(None, description="From the start of the last read to its findings.")
    rejected_rows: int = 0
    unreadable_files: list[str] = []
    model_error: str = ""


class DetectorStatus(BaseModel):
    last_success_at: datetime | None
    last_error_at: datetime | None
    last_error: str | None
    update_seconds: float | None
    flow_count: int | None
    conversation_count: int | None
    local_addresses: str | None
    details: UpdateDetails | None


class Sensor(BaseModel):
    name: str
    last_received_at: datetime
    is_silent: bool
    hourly_counts: dict[datetime, int] = Field(description="Flows by start time, up to its latest hour.")


class Output(BaseModel):
    output_name: str
    delivered_at: datetime | None
    last_error: str | None
    pending_count: int
    oldest_pending_at: datetime | None


class SystemStatus(BaseModel):
    problems: list[str]
    detector: DetectorStatus | None
    sensors: list[Sensor]
    outputs: list[Output]
    models: list[ModelInUse]
    store_bytes: int


@router.get("/status", include_in_schema=False)
def show_status(request: Request, database: AppDatabase, reader: AppFlowReader) -> HTMLResponse:
    status = get_status(database, reader)
    charts = {sensor.name: build_hourly_chart(sensor.hourly_counts) for sensor in status.sensors}
    return render_page(request, "status.html", **dict(status), charts=charts)


@router.get("/api/v1/status")
def get_status(database: AppDatabase, reader: AppFlowReader) -> SystemStatus:
    """Return the state of the detector, the sensors, the outputs and the models."""
    now = datetime.now(UTC)
    with database.read() as connection:
        row = manifest.get_detector_status(connection)
        detector = DetectorStatus(**row._mapping) if row else None
        sensors = [
            Sensor(
                **sensor._mapping,
                is_silent=now - sensor.last_received_at > SILENCE_THRESHOLD,
                hourly_counts=_read_hourly_counts(connection, sensor.name, now),
            )
            for sensor in activity.list_sensors(connection)
        ]
        outputs = [Output(**output._mapping) for output in outbox.list_outputs(connection)]
        store_bytes = sum(file.size_bytes for file in manifest.list_files(connection))
        problems = list_detector_problems(connection) + list_delivery_problems(connection)
    if detector and detector.details:
        problems += filter(None, [*detector.details.unreadable_files, detector.details.model_error])
    problems += [
        f"Sensor {sensor.name or '(unnamed)'} has sent nothing for {format_age(sensor.last_received_at)}."
        for sensor in sensors
        if sensor.is_silent
    ]
    models = list_models_in_use(database, reader)
    problems += [
        f"Traffic has drifted from the training data of {model.tag}."
        for model in models
        if model.drift and model.drift.level == "large"
    ]
    return SystemStatus(
        problems=problems,
        detector=detector,
        sensors=sensors,
        outputs=outputs,
        models=models,
        store_bytes=store_bytes,
    )


def _read_hourly_counts(connection: sa.Connection, sensor_name: str, now: datetime) -> dict[datetime, int]:
    """The window ends at the sensor's latest hour, so that an old capture has a chart too."""
    hour = sensor_hours.c.hour
    query = sa.select(hour, sensor_hours.c.flow_count).where(
        sensor_hours.c.sensor == sensor_name, sensor_hours.c.flow_count > 0, hour < now + timedelta(days=1)
    )
    rows = connection.execute(query.order_by(hour.desc()).limit(CHART_HOURS)).all()
    return {
        row.hour: row.flow_count
        for row in reversed(rows)
        if rows[0].hour - row.hour < timedelta(hours=CHART_HOURS)
    }
