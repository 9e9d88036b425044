"""Recognise the unedited output of `flowsift score`, which is safe to overwrite."""

import io
import re
from functools import partial
from itertools import chain
from typing import Any, BinaryIO, cast

import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.parquet as pq

# A line that `score` writes. Editing a label makes it contradict `attack`; a note displaces `row`.
CSV_HEADER = re.compile(rb'"label","attack","score","model","error","skipped",.*"row"\n')
CSV_VERDICT = re.compile(rb'(?:"benign",false,|"(?!benign")[^"]+",true,|,,,,).*,\d+\n')
JSON_VERDICT = re.compile(
    rb'\{"(?:label":"benign","attack":false,"score"|label":"(?!benign")[^"]+","attack":true,"score"'
    rb'|error"|skipped").*,"row":\d+\}\n'
)
JSON_ALERT = re.compile(rb'\{.*"(?:vendor_name|module)":"flowsift".*\}\n')
MAX_LINE_BYTES = 32 << 20


def is_score_output(file: BinaryIO) -> bool:
    """Whether `file` holds verdicts or alerts as `score` wrote them. Edited verdicts are labels."""
    if file.read(4) == b"PAR1":
        return _is_verdict_parquet(file)
    file.seek(0)
    # fsspec's files take no size in `readline`.
    lines = iter(partial(io.BufferedReader(cast(Any, file)).readline, MAX_LINE_BYTES), b"")
    first_line = next(lines, b"")
    if CSV_HEADER.fullmatch(first_line):
        return all(map(CSV_VERDICT.fullmatch, lines))
    pattern = JSON_VERDICT if JSON_VERDICT.fullmatch(first_line) else JSON_ALERT
    return all(map(pattern.fullmatch, chain([first_line], lines)))


def _is_verdict_parquet(file: BinaryIO) -> bool:
    try:
        parquet = pq.ParquetFile(file)
        names = parquet.schema_arrow.names
        if names[:6] != ["label", "attack", "score", "model", "error", "skipped"] or names[-1] != "row":
            return False
        return all(
            pc.not_equal(batch["label"], "benign").equals(batch["attack"])
            for batch in parquet.iter_batches(columns=["label", "attack"])
        )
    except pa.ArrowException, OSError:
        return False
