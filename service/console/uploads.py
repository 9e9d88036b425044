"""Receive a request's body as a private temporary file."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import anyio
from fastapi import HTTPException, Query, Request
from starlette.requests import ClientDisconnect

# The client's file name is only displayed. Formats are detected from the content.
UPLOAD_NAME = "upload"
FILE_BODY = frozendict(
    requestBody={"required": True, "content": {"application/octet-stream": {"schema": {"type": "string"}}}}
)
MAX_CONCURRENT_UPLOADS = 3
UPLOAD_TIMEOUT_SECONDS = 1800

FileName = Annotated[str, Query(min_length=1, max_length=255, description="The file's name, for messages.")]
_active_requests: set[int] = set()


@asynccontextmanager
async def receive_file(request: Request) -> AsyncIterator[TemporaryDirectory[str]]:
    """Yield a directory that holds UPLOAD_NAME. The caller deletes it, unless the block raises."""
    if len(_active_requests) >= MAX_CONCURRENT_UPLOADS:
        raise HTTPException(429, f"{MAX_CONCURRENT_UPLOADS} uploads are in progress; wait for one to end.")
    directory = TemporaryDirectory(prefix="flowsift-")
    _active_requests.add(id(request))
    try:
        await _write_body(request, Path(directory.name, UPLOAD_NAME))
        yield directory
    except BaseException:
        directory.cleanup()
        raise
    finally:
        _active_requests.remove(id(request))


async def _write_body(request: Request, path: Path) -> None:
    try:
        with anyio.fail_after(UPLOAD_TIMEOUT_SECONDS):
            async with await anyio.open_file(path, "wb") as file:
                async for chunk in request.stream():
                    await file.write(chunk)
                size_bytes = await file.tell()
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, "The upload did not complete.") from None
    except OSError as error:
        raise HTTPException(507, f"The upload cannot be stored: {error.strerror}.") from None
    if not size_bytes:
        raise HTTPException(422, "The file is empty.")
