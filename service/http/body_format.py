"""Detects a request body's format. Shippers often send a wrong Content-Type, so content takes precedence."""

from enum import Enum, auto

from flowsift.errors import FlowsiftError
from flowsift.readers.csv_dialect import DELIMITERS
from flowsift.readers.json_decoding import has_syslog_prefix
from service.http import arrow_body, msgpack_body


class BodyFormat(Enum):
    JSON_ARRAY = auto()
    JSON_LINES = auto()  # declared as NDJSON
    JSON_OBJECTS = auto()  # one object, or several on separate lines or concatenated
    MSGPACK = auto()
    CSV = auto()
    ARROW = auto()


def detect_body_format(data: bytes, content_type: bytes) -> BodyFormat:
    content_type = content_type.lower()
    declares_lines = b"ndjson" in content_type or b"jsonl" in content_type or b"json-l" in content_type
    first_byte = data[:1] if data.startswith(b"{") else data[:1024].lstrip()[:1]
    if first_byte == b"[":
        # A log whose first line is `[notice] ...` is not an array.
        last_byte = data[-1024:].rstrip()[-1:]
        if last_byte == b"]" or not (declares_lines or (last_byte == b"}" and b"\n{" in data)):
            return BodyFormat.JSON_ARRAY
    elif first_byte != b"{":
        if content_type.startswith(b"multipart/"):
            raise FlowsiftError("The body is a form. Send the file itself, as curl's --data-binary does.")
        if data.startswith(b"PAR1"):
            raise FlowsiftError(
                "Parquet bodies are not supported. Send Arrow or CSV, or use `flowsift score`."
            )
        if data.startswith((arrow_body.STREAM_MAGIC, arrow_body.FILE_MAGIC)):
            return BodyFormat.ARROW
        if data and data[0] in msgpack_body.CONTAINER_TYPE_BYTES and not declares_lines:
            return BodyFormat.MSGPACK
        if has_syslog_prefix(data):
            return BodyFormat.JSON_LINES
        may_be_csv = b"json" not in content_type or _is_delimited_text(data[:4096])
        if first_byte and (b"csv" in content_type or (may_be_csv and b"\n{" not in data)):
            return BodyFormat.CSV
    return BodyFormat.JSON_LINES if declares_lines else BodyFormat.JSON_OBJECTS


def _is_delimited_text(prefix: bytes) -> bool:
    """Distinguish delimited text from malformed JSON."""
    first_line, line_break, _ = prefix.partition(b"\n")
    if first_line.startswith((b"#separator", b"#fields")):
        return True
    has_json = b'":' in prefix.replace(b'"":', b"")  # JSON in a CSV cell has doubled quotes
    return not has_json and bool(line_break) and max(map(prefix.count, DELIMITERS.encode())) > 3
