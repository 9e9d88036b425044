"""Receives and decompresses request bodies, within the size limits."""

from functools import partial

import pyarrow as pa

from flowsift.errors import FlowsiftError, LimitExceededError
from service.core.executor import LARGE_REQUEST_BYTES, ExecutorPool
from service.http.request_response import Request
from service.settings import ServiceSettings

_GZIP_MAGIC, _ZSTD_MAGIC = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"


class BodyReader:
    def __init__(self, settings: ServiceSettings, executors: ExecutorPool) -> None:
        self._settings = settings
        self._executors = executors

    async def read_body(self, request: Request) -> bytes:
        """Return the decompressed body. gzip and zstd are detected by their magic bytes."""
        body = await request.read_raw_body(self._settings.max_body_bytes)
        encoding = request.headers.get(b"content-encoding", b"identity").lower()
        if not body.startswith((_GZIP_MAGIC, _ZSTD_MAGIC)) and encoding != b"deflate":
            if encoding != b"identity":
                raise FlowsiftError(
                    f"Content-Encoding is {encoding[:40].decode('latin-1')!r}; "
                    "expected a body compressed with gzip, deflate or zstd."
                )
            return body
        limit = self._settings.max_expanded_bytes
        # The decompressed size is unknown, so the first attempt is bounded and uses the medium-size executor.
        for max_bytes in sorted({min(LARGE_REQUEST_BYTES, limit), limit}):
            expanded = await self._executors.run_job(partial(_decompress_body, body, max_bytes), max_bytes)
            if expanded is not None:
                request.reservation.reserve_bytes(len(expanded))
                return expanded
        raise LimitExceededError(
            f"The body expands to over the limit of {limit:,} bytes (FLOWSIFT_MAX_EXPANDED_BYTES). "
            "Send smaller batches."
        )


def _decompress_body(body: bytes, max_bytes: int) -> bytes | None:
    """Return None if the result exceeds `max_bytes`."""
    codec = "zstd" if body.startswith(_ZSTD_MAGIC) else "gzip"  # Arrow's gzip codec also reads deflate
    try:
        expanded = pa.CompressedInputStream(pa.BufferReader(body), codec).read(max_bytes + 1)
    except (OSError, pa.ArrowException) as error:
        raise FlowsiftError(f"The compressed body is corrupt or truncated: {error}") from None
    return expanded if len(expanded) <= max_bytes else None
