"""Errors that a user can act on."""


class FlowsiftError(Exception):
    """The base class. The message states the cause and the fix, and is shown without a traceback."""


class UnknownModelError(FlowsiftError):
    """The store has no model of that name or version."""


class BundleError(FlowsiftError):
    """A stored model is corrupt, or of a format that this release cannot read."""


class UnsupportedInputError(FlowsiftError):
    """A file does not contain flows. A directory scan skips such a file."""


class AllSkippedError(FlowsiftError):
    """Every record of the input is an event other than a flow."""


class LimitExceededError(FlowsiftError):
    """Input exceeds a documented limit on size or nesting depth."""


class DeliveryError(FlowsiftError):
    """Events may not have been stored, so the sender must retry. The message contains no secret."""

    retry_after_seconds = 5
