"""Import and export decisions as the label files of the command line."""

from itertools import accumulate
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool

from flowsift.cli.decision_options import Subject
from flowsift.errors import FlowsiftError
from flowsift.labels.csv_file import LabelFile
from flowsift.readers.sources import open_binary
from flowsift.readers.text_stream import read_text
from flowsift.reports.finding_files import encode_flat_csv
from flowsift.triage import label_files
from flowsift.triage.database import Database
from flowsift.triage.decisions import list_effective_decisions
from service.console.dependencies import Analyst, AppDatabase
from service.console.uploads import FILE_BODY, UPLOAD_NAME, FileName, receive_file

MAX_LABEL_BYTES = 20_000_000
MAX_LABEL_ROWS = 10_000

router = APIRouter(tags=["Labels"])


@router.get("/api/v1/labels/{subject}", response_class=Response)
def export_labels(subject: Subject, database: AppDatabase) -> Response:
    """Download the decisions in effect, as a CSV file for --labels."""
    with database.read() as connection:
        decisions = list_effective_decisions(connection, subject.removesuffix("s"))
    if subject == "flows":
        content = label_files.encode_flow_labels(decisions)
    else:
        content = encode_flat_csv(label_files.build_labelled_findings(decisions))
    headers = {"Content-Disposition": f'attachment; filename="labels-{subject}.csv"'}
    return Response(content, 200, headers, "text/csv")


@router.post("/api/v1/labels", max_body_size=MAX_LABEL_BYTES, openapi_extra=dict(FILE_BODY))
async def import_labels(
    request: Request, name: FileName, user: Analyst, database: AppDatabase
) -> label_files.LabelImport:
    """Record the body, a label file, as decisions. An invalid file records nothing. Needs an analyst."""
    async with receive_file(request) as directory:
        with directory:
            path = str(Path(directory.name, UPLOAD_NAME))
            try:
                return await run_in_threadpool(_import_file, database, path, user.name)
            except FlowsiftError as error:
                raise type(error)(str(error).replace(path, name)) from None


def _import_file(database: Database, path: str, author: str) -> label_files.LabelImport:
    with open_binary(path) as file:
        if any(size > MAX_LABEL_BYTES for size in accumulate(map(len, read_text(file)))):
            raise FlowsiftError(f"{path} is over {MAX_LABEL_BYTES:,} bytes once decompressed; split it")
    label_file = LabelFile.read(path)
    if (row_count := len(label_file.rows) - 1) > MAX_LABEL_ROWS:
        raise FlowsiftError(f"{path} has {row_count:,} rows; expected at most {MAX_LABEL_ROWS:,}")
    with database.write() as connection:
        return label_files.import_labels(connection, label_file, author)
