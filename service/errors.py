"""Errors that reject a request. Each transport maps them to its own status codes."""

from flowsift.errors import FlowsiftError


class UnauthorizedError(FlowsiftError):
    """The token is missing or incorrect."""


class ForbiddenError(FlowsiftError):
    """A service without a token received a request with a non-local Host or Origin header."""


class OverloadedError(FlowsiftError):
    """The request exceeds the worker's free memory capacity."""

    retry_after_seconds = 1


class StoreUnavailableError(FlowsiftError):
    """The flows may not be in the flow store, so the sender must retry."""

    retry_after_seconds = 5


class ClientDisconnectedError(Exception):
    """The client closed the connection before it sent the whole request."""
