"""Admission control: bounds memory under overload by accepting a request only if its bytes fit."""

import math
from time import monotonic
from typing import Self

from service.errors import OverloadedError

SMALL_REQUEST_BYTES = 32 * 1024
_REQUEST_OVERHEAD_BYTES = 16 * 1024  # approximate memory of a request, excluding its body
_OVERLOAD_SECONDS = 1  # how long a rejection indicates overload
_MAX_SHEDDING_SECONDS = 0.25

# Fractions of the capacity, for large requests. The remainder keeps them from starving small ones.
_ADMISSION_LIMIT = 7 / 8
_ADMITTED_LIMIT = 15 / 16  # higher, so that a request is seldom rejected after part of it was read
_SHEDDING_LIMIT = 3 / 4


class AdmissionController:
    """Not thread-safe: use it from the event loop only."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = capacity_bytes
        self.used_bytes = 0
        self.last_rejection_time = self.shedding_deadline = -math.inf

    def is_overloaded(self) -> bool:
        return monotonic() - self.last_rejection_time < _OVERLOAD_SECONDS

    def create_reservation(self) -> MemoryReservation:
        return MemoryReservation(self)


class MemoryReservation:
    """One request's part of the controller's capacity, released on context exit."""

    __slots__ = ("_controller", "_is_admitted", "_reserved_bytes")

    def __init__(self, controller: AdmissionController) -> None:
        self._controller = controller
        self._reserved_bytes = 0
        self._is_admitted = False  # as a large request

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._controller.used_bytes -= self._reserved_bytes

    def admit_request(self, size_bytes: int) -> None:
        """Before a request is read, raise OverloadedError unless `size_bytes` would fit. Reserves nothing.

        Once the capacity is reached, all large requests are rejected until usage falls to _SHEDDING_LIMIT.
        Otherwise the freed bytes would always go to the clients with the smallest or the earliest requests.
        """
        controller = self._controller
        if size_bytes > SMALL_REQUEST_BYTES and monotonic() < controller.shedding_deadline:
            if controller.used_bytes > _SHEDDING_LIMIT * controller.capacity_bytes:
                raise self._build_rejection(size_bytes)
            controller.shedding_deadline = -math.inf
        self._check_capacity(size_bytes)
        self._is_admitted = size_bytes > SMALL_REQUEST_BYTES

    def reserve_bytes(self, size_bytes: int) -> None:
        """Resize the reservation to `size_bytes`, or raise OverloadedError."""
        self._check_capacity(size_bytes)
        self.force_reserve_bytes(size_bytes)

    def force_reserve_bytes(self, size_bytes: int) -> None:
        """Resize without a capacity check, for memory that is already allocated, such as a response."""
        self._controller.used_bytes += size_bytes + _REQUEST_OVERHEAD_BYTES - self._reserved_bytes
        self._reserved_bytes = size_bytes + _REQUEST_OVERHEAD_BYTES

    def _check_capacity(self, size_bytes: int) -> None:
        controller = self._controller
        other_bytes, limit_bytes = (
            controller.used_bytes - self._reserved_bytes,
            float(controller.capacity_bytes),
        )
        if size_bytes > SMALL_REQUEST_BYTES:
            limit_bytes *= _ADMITTED_LIMIT if self._is_admitted else _ADMISSION_LIMIT
        if other_bytes and other_bytes + size_bytes + _REQUEST_OVERHEAD_BYTES > limit_bytes:
            controller.shedding_deadline = monotonic() + _MAX_SHEDDING_SECONDS
            raise self._build_rejection(size_bytes)

    def _build_rejection(self, size_bytes: int) -> OverloadedError:
        controller = self._controller
        controller.last_rejection_time = monotonic()
        return OverloadedError(
            f"The service is overloaded: the request needs {size_bytes:,} bytes, and "
            f"{controller.used_bytes - self._reserved_bytes:,} of "
            f"FLOWSIFT_MAX_PENDING_BYTES={controller.capacity_bytes} are in use. Retry shortly."
        )
