"""At-least-once delivery of encoded events to one output, with chunking, timeouts and dead-lettering."""

import asyncio
import logging
from collections.abc import Iterator, Sequence

import msgspec

from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.base import DeadLetter, Output, PayloadRejectedError, SendResult
from flowsift.outputs.registry import create_output
from flowsift.outputs.settings import OutputSettings, get_variable_name
from flowsift.runtime.text import escape_control_characters

logger = logging.getLogger(__name__)

# With its envelopes, a chunk stays under the 1 MB that collectors and proxies often allow.
MAX_CHUNK_BYTES = 700_000


def _split_into_chunks(events: Sequence[EncodedEvent]) -> Iterator[Sequence[EncodedEvent]]:
    start = size_bytes = 0
    for index, event in enumerate(events):
        if size_bytes and size_bytes + len(event.json) > MAX_CHUNK_BYTES:
            yield events[start:index]
            start, size_bytes = index, 0
        size_bytes += len(event.json)
    if size_bytes:
        yield events[start:]


class AlertDispatcher:
    """The constructor validates `settings` and opens no connection. Encode events in `event_format`."""

    def __init__(
        self,
        settings: OutputSettings,
        failure_effect: str = "Requests with alerts are rejected until it recovers.",
    ) -> None:
        self._failure_effect = failure_effect
        self._settings = settings
        self._output = create_output(settings)
        path = settings.dead_letter_path
        self._dead_letter_output = create_output(
            OutputSettings(output="file" if path else "stdout", path=path)
        )
        self._is_failing = False
        self.output_name = settings.output
        self.event_format = settings.format or self._output.default_format

    async def deliver_events(self, events: Sequence[EncodedEvent]) -> list[DeadLetter]:
        """Send `events`. Return those that were permanently rejected, once they are dead-lettered."""
        dead_letters: list[DeadLetter] = []
        pending = list(_split_into_chunks(events))[::-1]
        try:
            while pending:
                chunk = pending.pop()
                try:
                    result = await self._send_with_timeout(self._output, chunk)
                except PayloadRejectedError as error:
                    if middle := len(chunk) // 2:  # bisect to isolate the rejected events
                        pending += [chunk[middle:], chunk[:middle]]
                    else:
                        dead_letters.append(DeadLetter(chunk[0], str(error)))
                else:
                    dead_letters += result.dead_letters
                    pending += _split_into_chunks(result.unprocessed)
            # Written last, so that the retry of a request that failed above does not duplicate them.
            if dead_letters:
                await self._write_dead_letters(dead_letters)
        except DeliveryError as error:
            raise self._report_failure(str(error)) from None
        if self._is_failing and events:
            logger.warning("The %s output has recovered.", self.output_name)
            self._is_failing = False
        return dead_letters

    async def _send_with_timeout(self, output: Output, events: Sequence[EncodedEvent]) -> SendResult:
        try:
            async with asyncio.timeout(self._settings.timeout):
                return await output.send_events(events)
        except TimeoutError:
            raise DeliveryError(f"timed out after {self._settings.timeout:g} s") from None

    async def _write_dead_letters(self, dead_letters: Sequence[DeadLetter]) -> None:
        records = []
        for event, cause in dead_letters:
            record = {"output": self.output_name, "cause": cause, "event": msgspec.Raw(event.json)}
            records.append(event._replace(json=msgspec.json.encode(record)))
        destination = (
            get_variable_name("dead_letter_path") if self._settings.dead_letter_path else "standard output"
        )
        try:
            await self._send_with_timeout(self._dead_letter_output, records)
        except DeliveryError as error:
            raise DeliveryError(f"dead-lettering to {destination} failed: {error}") from None
        logger.error(
            "The %s output permanently rejected %d events (first cause: %s); dead-lettered to %s.",
            self.output_name,
            len(records),
            escape_control_characters(dead_letters[0].cause),
            destination,
        )

    def _report_failure(self, cause: str) -> DeliveryError:
        error = DeliveryError(
            f"Alerts were not delivered to the {self.output_name} output: {escape_control_characters(cause)}."
        )
        if not self._is_failing:
            logger.error("%s %s", error, self._failure_effect)
            self._is_failing = True
        return error

    async def close(self) -> None:
        await self._output.close()
