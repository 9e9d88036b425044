"""The findings and flows that `flowsift suggest` selects, and the answers to them."""

import csv
import io
from functools import partial
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from flowsift.cli.decision_options import Subject
from flowsift.detection.formatting import format_count
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import StorageError
from flowsift.labels.flow_data import decode_flow_data
from flowsift.triage import decisions, tables
from flowsift.triage.database import Database
from flowsift.triage.flow_decisions import record_flow_decision
from service.console.charts import build_size_charts
from service.console.dependencies import MAX_ROW_ID, Analyst, AppDatabase, AppFlowReader, RequestModel
from service.console.jobs import Job, JobContext, list_jobs, match_subject
from service.console.rendering import render_page
from service.console.routes import findings
from service.console.routes.jobs import AppJobRunner

# An answer is still accepted after this many newer rounds, which another analyst may have started.
MAX_ANSWERABLE_ROUNDS = 10

router = APIRouter(tags=["Questions"])


class RoundRequest(RequestModel):
    count: int = Field(20, ge=1, le=200)


class Answer(RequestModel):
    verdict: decisions.Verdict
    class_name: str | None = Field(None, max_length=100, description="Only for the verdict malicious.")
    comment: str = ""


class AnswerResult(BaseModel):
    decision_ids: list[int]


class Question(BaseModel):
    id: str = Field(description="A finding's id, or a flow's fingerprint.")
    row: dict[str, str] = Field(description="As `flowsift suggest` writes it.")


class Round(BaseModel):
    job: Job | None = Field(description="The latest selection, without its result.")
    total_count: int
    questions: list[Question] = Field(description="The unanswered ones, most useful first.")


@router.get("/questions", include_in_schema=False)
def show_question(
    request: Request,
    database: AppDatabase,
    reader: AppFlowReader,
    subject: Subject = "findings",
    index: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    round_ = list_questions(subject, database)
    if not round_.questions:
        return render_page(request, "questions.html", subject=subject, round=round_)
    index = min(index, len(round_.questions) - 1)
    question = round_.questions[index]
    if subject == "findings":
        template, context = "question_finding.html", findings.build_context(question.id, database, reader)
    else:
        template, context = "question_flow.html", _build_flow_context(question.row, database, reader)
    return render_page(
        request, template, subject=subject, round=round_, question=question, index=index, **context
    )


@router.get("/api/v1/questions/{subject}")
def list_questions(subject: Subject, database: AppDatabase) -> Round:
    """List the unanswered questions of the latest round."""
    with database.read() as connection:
        job = next(iter(list_jobs(connection, match_subject(subject, "questions"))), None)
        questions = _read_questions(connection, subject, 1)
        if subject == "findings":
            columns = tables.findings.c
            query = sa.select(columns.id).where(columns.id.in_(questions), columns.decision_id.is_(None))
            open_ids = set(connection.scalars(query))
        else:
            answers = decisions.list_effective_decisions(connection, "flow")
            open_ids = questions.keys() - {answer.subject_id for answer in answers}
    return Round(
        job=job and job.model_copy(update={"result": None}),
        total_count=len(questions),
        questions=[Question(id=key, row=row) for key, row in questions.items() if key in open_ids],
    )


@router.post("/api/v1/questions/{subject}", status_code=202)
def select_questions(subject: Subject, body: RoundRequest, user: Analyst, runner: AppJobRunner) -> Job:
    """Start a job that selects a new round from the decisions so far. Needs an analyst."""
    select = partial(_select_questions, subject, body.count)
    return runner.start_job("questions", {"subject": subject}, user.name, select)


@router.post("/api/v1/questions/{subject}/{question_id}", status_code=201)
def answer_question(
    subject: Subject, question_id: str, body: Answer, user: Analyst, database: AppDatabase
) -> AnswerResult:
    """Record an answer as a decision. Needs an analyst."""
    class_name = (body.class_name or "").strip() or None
    if class_name and body.verdict != "malicious":
        raise HTTPException(422, f"class_name is set, but verdict is {body.verdict}; expected malicious")
    details: dict[str, Any] = {"class_name": class_name, "comment": body.comment}
    with database.write() as connection:
        if not (row := _read_questions(connection, subject, MAX_ANSWERABLE_ROUNDS).get(question_id)):
            raise HTTPException(404, f"There is no question with id {question_id[:80]!r}.")
        if subject == "findings":
            ids = decisions.record_decisions(connection, [question_id], body.verdict, user.name, **details)
        else:
            cells = row | {"port": row.get("destination_port", "")}
            ids = [record_flow_decision(connection, cells, body.verdict, user.name, **details)]
    return AnswerResult(decision_ids=ids)


@router.delete("/api/v1/answers/{decision_id}", status_code=204)
def undo_answer(decision_id: int, user: Analyst, database: AppDatabase) -> None:
    """Undo a decision on a flow or finding. Needs an analyst, or an admin for another user's decision."""
    columns = tables.decisions.c
    with database.write() as connection:
        query = sa.select(columns.author).where(columns.id == decision_id)
        if not (0 < decision_id <= MAX_ROW_ID and (author := connection.scalar(query))):
            raise HTTPException(404, f"There is no decision with id {decision_id}.")
        if author != user.name and not user.has_role("admin"):
            raise HTTPException(403, f"Only {author} or an admin can undo decision {decision_id}.")
        decisions.undo_decision(connection, decision_id, user.name)


def _select_questions(subject: Subject, count: int, context: JobContext) -> tuple[str, dict[str, Any]]:
    arguments = ["suggest", "--decisions", subject, "--count", str(count), "--output", "-"]
    queue, _ = context.run_command(arguments, 0.3, f"Selecting {subject}")
    rows = [row | {"file": ""} for row in csv.DictReader(io.StringIO(queue))]
    return f"Selected {format_count(len(rows), 'question')}.", {"rows": rows}


def _read_questions(connection: sa.Connection, subject: Subject, round_count: int) -> dict[str, Any]:
    conditions = match_subject(subject, "questions"), tables.jobs.c.state == "succeeded"
    return {
        row["uid" if subject == "findings" else "fingerprint"]: row
        for job in list_jobs(connection, *conditions, limit=round_count)
        for row in (job.result or {})["rows"]
    }


def _build_flow_context(row: dict[str, str], database: Database, reader: FlowReader) -> dict[str, Any]:
    values = decode_flow_data(row["flow_data"]).values if row["flow_data"] else {}
    endpoints = {"id": None, "src_ip": row.get("source"), "dst_ip": row.get("destination")}
    flows, clients, storage_error = [], None, None
    try:
        flows = reader.read_pair_flows(
            row["source"], row["destination"], findings.PAGE_FLOW_COUNT
        ).to_pylist()
        clients = findings.summarize_clients(reader, endpoints)
    except StorageError as error:  # the flow can be decided without its context
        storage_error = str(error)
    with database.read() as connection:
        related = findings.list_related(connection, endpoints)
    return {
        "values": values,
        "flows": flows,
        "clients": clients,
        "storage_error": storage_error,
        "related": related,
        "charts": build_size_charts(flows),
    }
