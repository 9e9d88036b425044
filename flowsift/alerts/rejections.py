"""Events for records and request bodies that could not be scored."""

import heapq
import secrets

from flowsift.alerts.alert import RejectedRecordsEvent, sanitize_text
from flowsift.alerts.identity import DAY_MILLISECONDS, compute_event_id
from flowsift.scoring.verdicts import VerdictBatch

MAX_EXAMPLES = 5


def build_rejected_records_event(verdicts: VerdictBatch, now: int, batch_digest: str) -> RejectedRecordsEvent:
    flows = verdicts.flows
    examples = [
        {"record": flows.get_row_number(row), "error": sanitize_text(flows.errors[row])}
        for row in heapq.nsmallest(MAX_EXAMPLES, flows.errors)
    ]
    event_id = compute_event_id(
        verdicts.model, now // DAY_MILLISECONDS, examples, content=batch_digest.encode()
    )
    return RejectedRecordsEvent(event_id, now, verdicts.model, len(flows.errors), examples)


def build_rejected_body_event(model: str, error: str, body: bytes, now: int) -> RejectedRecordsEvent:
    examples = [{"error": sanitize_text(error)}]
    # `body` is empty if the request was rejected before it was read; such requests must not share an id.
    event_id = compute_event_id(
        model, now // DAY_MILLISECONDS, examples, content=body or secrets.token_bytes()
    )
    return RejectedRecordsEvent(event_id, now, model, None, examples)
