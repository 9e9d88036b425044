"""The interface of an output."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from flowsift.alerts.events import EncodedEvent
from flowsift.errors import DeliveryError
from flowsift.outputs.settings import OutputSettings


class PayloadRejectedError(DeliveryError):
    """The receiver permanently rejected a request for its content or size, without identifying the event."""


class DeadLetter(NamedTuple):
    """An event that the receiver permanently rejected. `cause` contains no secret."""

    event: EncodedEvent
    cause: str


class SendResult(NamedTuple):
    """The events of one request that were not stored."""

    dead_letters: Sequence[DeadLetter] = ()
    unprocessed: Sequence[EncodedEvent] = ()  # to be sent again


class Output(ABC):
    required_settings: ClassVar[tuple[str, ...]] = ()
    optional_settings: ClassVar[tuple[str, ...]] = ()
    default_format: ClassVar[str] = "ocsf"

    def __init__(self, settings: OutputSettings) -> None:
        self.settings = settings

    @abstractmethod
    async def send_events(self, events: Sequence[EncodedEvent]) -> SendResult:
        """Return once every event is stored or listed in the result; otherwise raise DeliveryError."""

    async def close(self) -> None:
        return None
