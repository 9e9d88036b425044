"""The webhook alert output."""

from collections.abc import Sequence

from flowsift.alerts.events import EncodedEvent
from flowsift.outputs.base import SendResult
from flowsift.outputs.http_client import HttpOutput, check_status


class WebhookOutput(HttpOutput):
    async def send_events(self, events: Sequence[EncodedEvent]) -> SendResult:
        response = await self.post_body(self.url, b"[" + b",".join(event.json for event in events) + b"]")
        check_status(response, payload_statuses=(400, 413, 422))
        return SendResult()
