"""Convert a verdict batch to records or to an Arrow table."""

from itertools import repeat
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa

from flowsift.schema.parsing import CategoricalColumn
from flowsift.scoring.reasons import Reason
from flowsift.scoring.verdicts import NO_VERDICT, VerdictBatch


class Verdict(msgspec.Struct, gc=False, omit_defaults=True):
    label: Annotated[
        str, msgspec.Meta(description="`benign`, an attack class, or `unknown` for novel traffic.")
    ]
    attack: bool
    score: Annotated[float, msgspec.Meta(ge=0, le=1, description="Support for any class other than benign.")]
    model: Annotated[str, msgspec.Meta(description="NAME:VERSION")]
    reasons: list[Reason] | None = None


def to_verdict_records(verdicts: VerdictBatch, reasons: bool = False) -> list[dict[str, Any]]:
    return msgspec.to_builtins(to_verdict_structs(verdicts, reasons))


def to_verdict_structs(verdicts: VerdictBatch, reasons: bool = False) -> list[Any]:
    """Return, per record, a Verdict, `{"error": reason}` or `{"skipped": reason}`, for msgspec to encode."""
    flows, labels = verdicts.flows, map(verdicts.classes.__getitem__, verdicts.label.tolist())
    records: list[Any] = list(
        map(Verdict, labels, verdicts.attack.tolist(), verdicts.score.tolist(), repeat(verdicts.model))
    )
    if reasons:
        rows = flows.valid_rows.tolist()
        for row, row_reasons in zip(rows, verdicts.compute_reasons(rows), strict=True):
            records[row].reasons = row_reasons
    for key, messages in [("error", flows.errors), ("skipped", flows.skipped)]:
        for row, message in messages.items():
            records[row] = {key: message}
    return records


def to_verdict_table(verdicts: VerdictBatch) -> pa.Table:
    is_null = verdicts.label == NO_VERDICT
    labels = CategoricalColumn([*verdicts.classes, ""], verdicts.label % (len(verdicts.classes) + 1))
    return pa.table(
        {
            "label": labels.to_arrow(),
            "attack": pa.array(verdicts.attack, mask=is_null),
            "score": pa.array(verdicts.score, mask=is_null),
            "model": CategoricalColumn([verdicts.model, ""], is_null.astype(np.intp)).to_arrow(),
            "error": _build_message_column(verdicts.flows.errors, len(verdicts)),
            "skipped": _build_message_column(verdicts.flows.skipped, len(verdicts)),
        }
    )


def _build_message_column(messages: dict[int, str], row_count: int) -> pa.Array:
    codes = np.zeros(row_count, np.intp)
    codes[list(messages)] = np.arange(1, len(messages) + 1)
    return CategoricalColumn(["", *messages.values()], codes).to_arrow()
