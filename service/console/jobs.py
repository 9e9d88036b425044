"""Background jobs. Their state is in the database, so any replica can show or cancel them."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from flowsift.errors import FlowsiftError
from flowsift.models.store import ModelStore
from flowsift.triage.database import Database
from flowsift.triage.tables import jobs

logger = logging.getLogger(__name__)

JobKind = Literal["questions", "training", "comparison", "upload"]
POLL_SECONDS = 0.5
HEARTBEAT_TIMEOUT = timedelta(minutes=2)
JOB_TIMEOUT = timedelta(hours=2)
MAX_RUNNING_JOBS = 3
STOPPED_MESSAGE = "The console stopped during this job. Start it again."


class Job(BaseModel):
    id: int
    kind: JobKind
    state: Literal["running", "succeeded", "failed", "cancelled"]
    author: str
    created_at: datetime
    updated_at: datetime
    progress: float = Field(description="From 0 to 1, by steps.")
    message: str
    parameters: dict[str, str]
    result: dict[str, Any] | None


class JobConflictError(FlowsiftError):
    """The job cannot start until another has ended."""


def list_jobs(connection: sa.Connection, *conditions: sa.ColumnElement[bool], limit: int = 1) -> list[Job]:
    """Newest first. A job whose console was killed is reported as failed."""
    rows = connection.execute(jobs.select().where(*conditions).order_by(jobs.c.id.desc()).limit(limit))
    found = [Job(**row._mapping) for row in rows]
    for job in found:
        if job.state == "running" and datetime.now(UTC) - job.updated_at > HEARTBEAT_TIMEOUT:
            job.state, job.message = "failed", STOPPED_MESSAGE
    return found


def match_subject(subject: str, *kinds: JobKind) -> sa.ColumnElement[bool]:
    return sa.and_(jobs.c.kind.in_(kinds), jobs.c.parameters["subject"].as_string() == subject)


def update_running_job(database: Database, job_id: int, **values: Any) -> bool:
    """Return False if the job has ended already."""
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.state == "running")
    with database.write() as connection:
        return bool(connection.execute(update.values(updated_at=datetime.now(UTC), **values)).rowcount)


class JobContext:
    """What a job's function uses. `directory` is private, and is deleted when the job ends."""

    def __init__(self, runner: JobRunner, job_id: int, directory: Path) -> None:
        self._runner, self._job_id, self.directory = runner, job_id, directory
        self._deadline = datetime.now(UTC) + JOB_TIMEOUT

    def report_progress(self, progress: float, message: str) -> None:
        """Also the heartbeat. Raises FlowsiftError if the job must stop."""
        if self._runner.stop_event.is_set():
            raise FlowsiftError(STOPPED_MESSAGE)
        if datetime.now(UTC) > self._deadline:
            raise FlowsiftError(f"The job exceeded its timeout of {JOB_TIMEOUT}.")
        if not update_running_job(self._runner.database, self._job_id, progress=progress, message=message):
            raise FlowsiftError("The job was cancelled.")

    def run_command(
        self, arguments: Sequence[str], progress: float, title: str, output_name: str | None = None
    ) -> tuple[str, list[str]]:
        """Run `flowsift`, and return its output and messages. If it wrote `output_name`, it succeeded."""
        output_path, log_path = self.directory / "stdout", self.directory / "stderr"
        with (
            output_path.open("wb") as output,
            log_path.open("wb") as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "flowsift", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                cwd=self.directory,
                env=self._runner.build_environment(self.directory),
            ) as process,
        ):
            try:
                while process.poll() is None:
                    last_lines = log_path.read_text(errors="replace").splitlines()[-1:]
                    self.report_progress(progress, ". ".join([title, *last_lines]))
                    self._runner.stop_event.wait(POLL_SECONDS)
            finally:
                process.kill()
        log_text = log_path.read_text(errors="replace")
        if process.returncode and not (output_name and (self.directory / output_name).exists()):
            if not (reason := f"\n{log_text}".partition("\nError: ")[2].strip()):
                logger.error(f"Job {self._job_id}: {log_text[-2000:]}")
                reason = f"flowsift {arguments[0]} exited with status {process.returncode}"
            raise FlowsiftError(reason)
        return output_path.read_text(errors="replace"), log_text.splitlines()


type JobFunction = Callable[[JobContext], tuple[str, dict[str, Any]]]  # returns the message and the result


class JobRunner:
    def __init__(self, database: Database, store_location: str | None) -> None:
        self.database, self.stop_event = database, threading.Event()
        self._store_location = store_location
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def start_job(
        self,
        kind: JobKind,
        parameters: dict[str, str],
        author: str,
        function: JobFunction,
        directory: TemporaryDirectory[str] | None = None,
    ) -> Job:
        """The job takes over `directory`."""
        now = datetime.now(UTC)
        with self._lock:
            with self.database.write() as connection:
                is_alive = jobs.c.state == "running", jobs.c.updated_at > now - HEARTBEAT_TIMEOUT
                running = list_jobs(connection, *is_alive, limit=MAX_RUNNING_JOBS)
                if len(running) == MAX_RUNNING_JOBS:
                    raise JobConflictError(f"{MAX_RUNNING_JOBS} jobs are running; wait for one to end.")
                for job in running:
                    if (job.kind, job.parameters) == (kind, parameters):
                        raise JobConflictError(f"{job.author} started the same job, which is still running.")
                insert = jobs.insert().values(
                    kind=kind,
                    state="running",
                    author=author,
                    created_at=now,
                    updated_at=now,
                    progress=0,
                    message="Starting",
                    parameters=parameters,
                )
                job = Job(**connection.execute(insert.returning(jobs)).one()._mapping)
            thread = threading.Thread(target=self._run_job, args=(job.id, function, directory))
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()
        return job

    def stop_jobs(self) -> None:
        self.stop_event.set()
        for thread in self._threads:
            thread.join()

    def build_environment(self, directory: Path) -> dict[str, str]:
        """The database URL may hold a password, so it is not an argument."""
        environment = os.environ | {
            "FLOWSIFT_DATABASE": self.database.engine.url.render_as_string(hide_password=False),
            "BENTOML_HOME": str(ModelStore().root),
            "TMPDIR": str(directory),  # so that a killed command leaves no file
        }
        environment.pop("FLOWSIFT_PROMOTE", None)
        if location := self._store_location:
            is_url = "://" in location
            environment["FLOWSIFT_FLOW_STORE"] = location if is_url else str(Path(location).resolve())
        return environment

    def _run_job(self, job_id: int, function: JobFunction, directory: TemporaryDirectory[str] | None) -> None:
        try:
            with directory or TemporaryDirectory(prefix="flowsift-") as path:
                message, result = function(JobContext(self, job_id, Path(path)))
            values = {"state": "succeeded", "progress": 1, "message": message, "result": result}
        except (FlowsiftError, OSError) as error:
            values = {"state": "failed", "message": str(error)}
        except Exception:
            logger.exception(f"Job {job_id} failed")
            values = {"state": "failed", "message": "An internal error occurred; see the console's log."}
        update_running_job(self.database, job_id, **values)
