"""Follow and cancel background jobs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Request
from starlette.concurrency import run_in_threadpool

from flowsift.triage.tables import jobs
from service.console.dependencies import Analyst, AppDatabase
from service.console.jobs import Job, JobRunner, list_jobs, update_running_job

JobId = Annotated[int, Path(ge=1, lt=2**31)]


@asynccontextmanager
async def _run_jobs(app: FastAPI) -> AsyncIterator[None]:
    app.state.job_runner = JobRunner(app.state.database, app.state.settings.store_location)
    try:
        yield
    finally:
        await run_in_threadpool(app.state.job_runner.stop_jobs)


async def get_job_runner(request: Request) -> JobRunner:
    return request.app.state.job_runner


AppJobRunner = Annotated[JobRunner, Depends(get_job_runner)]
router = APIRouter(tags=["Jobs"], lifespan=_run_jobs)


@router.get("/api/v1/jobs/{job_id}")
def get_job(job_id: JobId, database: AppDatabase) -> Job:
    """Return a job's state, progress and result."""
    with database.read() as connection:
        if not (found := list_jobs(connection, jobs.c.id == job_id)):
            raise HTTPException(404, f"There is no job with id {job_id}.")
    return found[0]


@router.post("/api/v1/jobs/{job_id}/cancel")
def cancel_job(job_id: JobId, user: Analyst, database: AppDatabase) -> Job:
    """Stop a running job. Needs an analyst, or an admin for another user's job."""
    job = get_job(job_id, database)
    if job.author != user.name and not user.has_role("admin"):
        raise HTTPException(403, f"Only {job.author} or an admin can cancel job {job_id}.")
    update_running_job(database, job_id, state="cancelled", message=f"Cancelled by {user.name}.")
    return get_job(job_id, database)
