"""Analyse an uploaded capture or log. Its flows reach the running detector through the flow store's inbox."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pyarrow.parquet as pq
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from flowsift.detection.formatting import format_count
from flowsift.errors import FlowsiftError
from flowsift.flow_store import inbox
from flowsift.flow_store.storage import Storage
from flowsift.triage.database import Database
from flowsift.triage.manifest import get_detector_status
from flowsift.triage.tables import jobs
from service.console.dependencies import Analyst, AppDatabase
from service.console.health import NO_DETECTOR_MESSAGE, list_detector_problems
from service.console.jobs import POLL_SECONDS, Job, JobContext, list_jobs
from service.console.rendering import render_page
from service.console.routes.jobs import AppJobRunner
from service.console.uploads import FILE_BODY, UPLOAD_NAME, FileName, receive_file

MAX_UPLOAD_BYTES = 500_000_000
MAX_UPLOAD_FLOWS = 10_000_000
BATCH_ROWS = 100_000
DETECTOR_TIMEOUT_SECONDS = 120
FLOWS_NAME = "flows.parquet"

router = APIRouter(tags=["Uploads"])


@router.get("/upload", include_in_schema=False)
def show_uploads(request: Request, database: AppDatabase) -> HTMLResponse:
    with database.read() as connection:
        problems = list_detector_problems(connection)
    return render_page(
        request, "upload.html", jobs=list_uploads(database), problems=problems, max_bytes=MAX_UPLOAD_BYTES
    )


@router.get("/api/v1/uploads")
def list_uploads(database: AppDatabase) -> list[Job]:
    """List the jobs of the latest uploads."""
    with database.read() as connection:
        return list_jobs(connection, jobs.c.kind == "upload", limit=10)


@router.post(
    "/api/v1/uploads", status_code=202, max_body_size=MAX_UPLOAD_BYTES, openapi_extra=dict(FILE_BODY)
)
async def upload_flows(
    request: Request, name: FileName, user: Analyst, database: AppDatabase, runner: AppJobRunner
) -> Job:
    """Analyse the body, a capture or log of up to 500 MB, as a job. Needs an analyst."""
    storage = await run_in_threadpool(_open_storage, database, request.app.state.settings.store_location)
    async with receive_file(request) as directory:
        analyze = partial(_analyze_upload, database, storage)
        return await run_in_threadpool(
            runner.start_job, "upload", {"name": name}, user.name, analyze, directory
        )


def _open_storage(database: Database, location: str | None) -> Storage:
    with database.read() as connection:
        if not (status := get_detector_status(connection)):
            raise HTTPException(409, NO_DETECTOR_MESSAGE)
    return Storage(location or status.store_location)


def _analyze_upload(database: Database, storage: Storage, context: JobContext) -> tuple[str, dict[str, Any]]:
    arguments = ["convert", UPLOAD_NAME, "--output", FLOWS_NAME]
    _, notes = context.run_command(arguments, 0.1, "Reading the file", FLOWS_NAME)
    names = set()
    with pq.ParquetFile(context.directory / FLOWS_NAME) as flows:
        flow_count = flows.metadata.num_rows
        if not 0 < flow_count <= MAX_UPLOAD_FLOWS:
            raise FlowsiftError(f"the file has {flow_count:,} flows; expected 1 to {MAX_UPLOAD_FLOWS:,}")
        for index, batch in enumerate(flows.iter_batches(BATCH_ROWS)):
            context.report_progress(0.5 + 0.3 * index * BATCH_ROWS / flow_count, "Storing the flows")
            names.add(inbox.write_requests(storage, [inbox.encode_records(batch)]))
    is_analyzed = _wait_for_detector(database, storage, names, context)
    outcome = "analysed." if is_analyzed else "stored. They are analysed once a detector has read them."
    result = {"flow_count": flow_count, "is_analyzed": is_analyzed, "notes": notes[-10:]}
    return f"{format_count(flow_count, 'flow')} {outcome}", result


def _wait_for_detector(database: Database, storage: Storage, names: set[str], context: JobContext) -> bool:
    deadline, consumed_at = time.monotonic() + DETECTOR_TIMEOUT_SECONDS, None
    while time.monotonic() < deadline:
        context.report_progress(0.85, "Waiting for the detector")
        if not consumed_at and names.isdisjoint(inbox.list_batches(storage)):
            consumed_at = datetime.now(UTC)
        with database.read() as connection:
            status = get_detector_status(connection)
        if consumed_at and status and status.last_success_at and status.last_success_at > consumed_at:
            return True
        time.sleep(POLL_SECONDS)
    return False
