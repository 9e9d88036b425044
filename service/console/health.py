"""Problems that keep findings from reaching the inbox or the outputs."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from flowsift.triage import manifest, outbox
from service.console.rendering import format_age

SILENCE_THRESHOLD = timedelta(minutes=15)
NO_DETECTOR_MESSAGE = (
    "No detector has used this database. "
    "Restart flowsift console with a log directory, or with --follow to analyse only uploads."
)


def list_detector_problems(connection: sa.Connection) -> list[str]:
    if not (status := manifest.get_detector_status(connection)):
        return [NO_DETECTOR_MESSAGE]
    succeeded_at, problems = status.last_success_at, []
    if status.last_error_at and not (succeeded_at and succeeded_at > status.last_error_at):
        problems.append(f"The last update failed: {status.last_error}")
    if not succeeded_at:
        problems.append("The detector has not finished an update yet.")
    elif datetime.now(UTC) - succeeded_at > SILENCE_THRESHOLD:
        problems.append(f"The detector has not updated for {format_age(succeeded_at)}.")
    return problems


def list_delivery_problems(connection: sa.Connection) -> list[str]:
    outputs = outbox.list_outputs(connection)
    return [f"Delivery to {each.output_name} fails: {each.last_error}" for each in outputs if each.last_error]
