"""The Splunk HTTP Event Collector alert output."""

from collections.abc import Sequence

import msgspec

from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.base import DeadLetter, PayloadRejectedError, SendResult
from flowsift.outputs.http_client import HttpOutput, check_status, decode_response


class _SplunkResponse(msgspec.Struct):
    code: int
    invalid_event_index: int = msgspec.field(default=-1, name="invalid-event-number")


class SplunkOutput(HttpOutput):
    required_settings = ("url", "token")
    optional_settings = ("index", "ca_file", "dead_letter_path")
    token_scheme = "Splunk"
    accepted_codes = (0, 24, 25)  # 24 and 25: accepted, with a queue near its capacity
    invalid_event_codes = (6, 12, 13, 15)  # the other codes of HTTP 400 are configuration errors

    async def send_events(self, events: Sequence[EncodedEvent]) -> SendResult:
        envelope = {"source": "flowsift", "sourcetype": "flowsift:alert"}
        if self.settings.index:
            envelope["index"] = self.settings.index
        body = msgspec.json.Encoder().encode_lines(
            [{"time": event.time / 1000, **envelope, "event": msgspec.Raw(event.json)} for event in events]
        )
        url = self.url.copy_with(path="/services/collector/event") if self.url.path == "/" else self.url
        response = await self.post_body(url, body)
        if response.status_code != 400:
            check_status(response)
        result = decode_response(response.content, _SplunkResponse)
        if response.is_success and result.code in self.accepted_codes:
            return SendResult()
        cause, index = f"received HEC code {result.code}", result.invalid_event_index
        if result.code not in self.invalid_event_codes:
            raise DeliveryError(cause)
        if not 0 <= index < len(events):
            raise PayloadRejectedError(cause)
        # The collector indexes the events before the invalid one and discards those after it.
        return SendResult([DeadLetter(events[index], cause)], events[index + 1 :])
