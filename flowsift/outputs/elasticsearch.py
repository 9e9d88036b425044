"""The Elasticsearch bulk API alert output."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import msgspec

from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.base import DeadLetter, SendResult
from flowsift.outputs.http_client import HttpOutput, check_status, decode_response

# These have status 400 but apply to every document, and end when the index or the cluster is repaired.
_INDEX_ERROR_TYPES = ("index_closed_exception", "invalid_index_name_exception", "validation_exception")


class _BulkError(msgspec.Struct):
    type: Annotated[str, msgspec.Meta(max_length=100)] = "unknown"


class _BulkResult(msgspec.Struct):
    status: int
    error: _BulkError = msgspec.field(default_factory=_BulkError)

    @property
    def is_document_error(self) -> bool:
        """Whether this document caused the failure, so that a retry fails again."""
        if self.error.type in _INDEX_ERROR_TYPES:
            return False
        return self.status in (400, 413) or self.error.type == "fail_processor_exception"


class _BulkItem(msgspec.Struct):
    create: _BulkResult


class _BulkResponse(msgspec.Struct):
    items: list[_BulkItem]


class ElasticsearchOutput(HttpOutput):
    optional_settings = (*HttpOutput.optional_settings, "index")
    token_scheme = "ApiKey"
    default_format = "ecs"
    # 409: a document with this id exists, so an earlier attempt delivered it.
    stored_statuses = (200, 201, 409)

    async def send_events(self, events: Sequence[EncodedEvent]) -> SendResult:
        index = self.settings.index or "flowsift-alerts"
        lines: list[object] = []
        for event in events:
            lines += [{"create": {"_index": index, "_id": event.id}}, msgspec.Raw(event.json)]
        url = self.url.copy_with(path=self.url.path.rstrip("/").removesuffix("/_bulk") + "/_bulk")
        response = await self.post_body(
            url, msgspec.json.Encoder().encode_lines(lines), "application/x-ndjson"
        )
        check_status(response)
        results = [item.create for item in decode_response(response.content, _BulkResponse).items]
        if len(results) != len(events):
            raise DeliveryError(f"the response covers {len(results)} of {len(events)} events")
        failures = [
            (event, result)
            for event, result in zip(events, results, strict=True)
            if result.status not in self.stored_statuses
        ]
        if error_counts := Counter(
            result.error.type for _, result in failures if not result.is_document_error
        ):
            raise DeliveryError(
                f"the receiver rejected {error_counts.total()} of {len(events)} events "
                f"({', '.join(error_counts)})"
            )
        return SendResult([DeadLetter(event, result.error.type) for event, result in failures])
