"""Retrain the two triage models, review what would change, then promote or roll back."""

import json
import logging
from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.cli.decision_options import Subject
from flowsift.errors import FlowsiftError
from flowsift.evaluation.model_diff import CHANGE_TITLES, NO_MODEL
from flowsift.models.bundle import read_manifest
from flowsift.models.store import ModelStore
from flowsift.models.tag import get_triage_model_name
from flowsift.triage import tables
from flowsift.triage.database import Database
from flowsift.triage.decisions import list_effective_decisions
from flowsift.triage.manifest import get_detector_status
from service.console.dependencies import Admin, Analyst, AppDatabase, AppFlowReader, RequestModel
from service.console.drift import ModelInUse, describe_model, list_tags_in_use
from service.console.health import NO_DETECTOR_MESSAGE
from service.console.jobs import Job, JobContext, list_jobs, match_subject
from service.console.rendering import render_page
from service.console.routes.jobs import AppJobRunner

logger = logging.getLogger(__name__)

router = APIRouter(tags=["Models"])


class VersionRequest(RequestModel):
    version: str = Field(max_length=100)


class PromotionRequest(VersionRequest):
    override: bool = Field(False, description="Promote it despite the regressions in its comparison.")


class Version(BaseModel):
    version: str
    created_at: datetime
    label_count: int | None = Field(description="Null if the version is unreadable.")


class TriageModel(BaseModel):
    name: str | None = Field(description="Unique to the database. Null until a detector has used it.")
    promoted: str | None = Field(description="The tag of the promoted version.")
    versions: list[Version] = Field(description="Newest first.")
    decision_counts: dict[str, int] = Field(description="The decisions in effect, by verdict.")
    job: Job | None = Field(description="The latest training or comparison. Its result has the diff.")
    is_diff_current: bool = Field(description="False after a promotion, or a new decision on an attack.")


@router.get("/models", include_in_schema=False)
def show_models(request: Request, database: AppDatabase, subject: Subject = "findings") -> HTMLResponse:
    return render_page(
        request,
        "models.html",
        subject=subject,
        model=get_model(subject, database),
        tags_in_use=list_tags_in_use(database),
        change_titles=CHANGE_TITLES,
    )


@router.get("/api/v1/models")
def list_models_in_use(database: AppDatabase, reader: AppFlowReader) -> list[ModelInUse]:
    """List the models that the detector used in its last update, with their drift."""
    return [describe_model(tag, database, reader) for tag in list_tags_in_use(database)]


@router.get("/api/v1/models/{subject}")
def get_model(subject: Subject, database: AppDatabase) -> TriageModel:
    """Return a triage model's versions, and its latest training or comparison."""
    name, versions = _find_model_name(subject, database), []
    promoted = _get_promoted_tag(name) if name else None
    for stored in reversed(ModelStore().list_versions(name) if name else []):
        try:
            label_count = sum(read_manifest(stored.path).provenance.label_counts.values())
        except FlowsiftError:
            label_count = None
        versions.append(Version(version=stored.version, created_at=stored.created, label_count=label_count))
    with database.read() as connection:
        decisions = list_effective_decisions(connection, subject.removesuffix("s"))
        job = next(iter(list_jobs(connection, match_subject(subject, "training", "comparison"))), None)
        is_diff_current = bool(job and _is_diff_current(connection, subject, job, promoted))
    return TriageModel(
        name=name,
        promoted=promoted,
        versions=versions,
        decision_counts=Counter(decision.verdict for decision in decisions),
        job=job,
        is_diff_current=is_diff_current,
    )


@router.post("/api/v1/models/{subject}/train", status_code=202)
def train_model(subject: Subject, user: Analyst, database: AppDatabase, runner: AppJobRunner) -> Job:
    """Start a job that trains a version and compares it with the promoted one. Needs an analyst."""
    train = partial(_train_version, subject, _require_model_name(subject, database))
    return runner.start_job("training", {"subject": subject}, user.name, train)


@router.post("/api/v1/models/{subject}/compare", status_code=202)
def compare_model(
    subject: Subject, body: VersionRequest, user: Analyst, database: AppDatabase, runner: AppJobRunner
) -> Job:
    """Start a job that compares a stored version with the promoted one. Needs an analyst."""
    name = _require_model_name(subject, database)
    compare = partial(
        _compare_version, subject, name, ModelStore().resolve_model(f"{name}:{body.version}").tag
    )
    return runner.start_job("comparison", {"subject": subject}, user.name, compare)


@router.post("/api/v1/models/{subject}/promote")
def promote_model(
    subject: Subject, body: PromotionRequest, user: Admin, database: AppDatabase
) -> TriageModel:
    """Promote the version of the latest comparison, unless that found a regression. Needs an admin."""
    model, store = get_model(subject, database), ModelStore()
    tag = f"{_require_model_name(subject, database)}:{body.version}"
    diff = model.job.result["diff"] if model.job and model.job.result else None
    if not (diff and diff["after"] == tag and model.is_diff_current):
        raise HTTPException(409, f"{tag} has no current comparison. Compare it first.")
    if diff["regressions"] and not body.override:
        raise HTTPException(409, f"{tag} is rejected: {'; '.join(diff['regressions'])}.")
    if model.promoted:
        store.promote_model(tag, replacing=store.resolve_model(diff["before"]))
    else:  # no earlier version was in use, so a rollback must not select one
        store.promote_model(tag, clear_history=True)
    logger.info(f"{user.name} promoted {tag}{', overriding the gate' * bool(diff['regressions'])}.")
    return get_model(subject, database)


@router.post("/api/v1/models/{subject}/rollback")
def roll_back_model(subject: Subject, user: Admin, database: AppDatabase) -> TriageModel:
    """Undo the last promotion. Undoing the first leaves the detector without this model. Needs an admin."""
    name = _require_model_name(subject, database)
    if not (tag := _get_promoted_tag(name)):
        raise HTTPException(409, f"No version of {name} is promoted.")
    ModelStore().roll_back_promotion(name, may_withdraw=True)
    logger.info(f"{user.name} rolled back {tag}.")
    return get_model(subject, database)


def _find_model_name(subject: Subject, database: Database) -> str | None:
    with database.read() as connection:
        status = get_detector_status(connection)
    return get_triage_model_name(subject, status.store_id) if status else None


def _require_model_name(subject: Subject, database: Database) -> str:
    if not (name := _find_model_name(subject, database)):
        raise HTTPException(409, NO_DETECTOR_MESSAGE)
    return name


def _get_promoted_tag(name: str) -> str | None:
    version = ModelStore().get_promoted_version(name)
    return version and f"{name}:{version}"


def _is_diff_current(connection: sa.Connection, subject: Subject, job: Job, promoted_tag: str | None) -> bool:
    if not job.result or job.result["diff"]["before"] != (promoted_tag or NO_MODEL):
        return False
    columns = tables.decisions.c
    new_attacks = sa.exists().where(
        columns.verdict == "malicious",
        columns.created_at > job.created_at,
        columns.subject_type.in_(["finding", subject.removesuffix("s")]),
    )
    return not connection.scalar(sa.select(new_attacks))


def _train_version(subject: Subject, name: str, context: JobContext) -> tuple[str, dict[str, Any]]:
    arguments = ["train", "--decisions", subject, "--name", name]
    output, _ = context.run_command(arguments, 0.2, "Step 1 of 2: training")
    *report, last_line = output.splitlines()
    tag = last_line.removeprefix("Stored ")
    _, result = _compare_version(subject, name, tag, context, "Step 2 of 2: comparing")
    return f"Trained {tag}.", result | {"report": "\n".join(report)}


def _compare_version(
    subject: Subject, name: str, tag: str, context: JobContext, title: str = "Comparing"
) -> tuple[str, dict[str, Any]]:
    baseline = _get_promoted_tag(name) or NO_MODEL
    arguments = ["models", "diff", baseline, tag, "--decisions", subject, "--json"]
    output, _ = context.run_command(arguments, 0.7, title)
    return f"Compared {tag}.", {"diff": json.loads(output)}
