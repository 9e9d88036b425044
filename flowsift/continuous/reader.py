"""Read what is new in a set of files, and give the checkpoints to commit with it.

A checkpoint belongs to a content at a path. A file continues from the furthest checkpoint, at any path, that
its bytes match. Without a match it is read from the start under a new input name, and the store discards
the records that it already has. So a doubt about identity costs time, and never a flow.
"""

import logging
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from flowsift.connections.name_logs import classify_log, get_scope_name
from flowsift.continuous.chunk_records import ChunkParser, Increment
from flowsift.continuous.inputs import WatchedFile, list_watched_files, open_watched_file
from flowsift.continuous.text_chunks import HEAD, TAIL_BYTES, CorruptFileError, LogStream, compute_digest
from flowsift.errors import FlowsiftError, LimitExceededError, UnsupportedInputError
from flowsift.readers.nfdump import detect_binary_format
from flowsift.readers.text_stream import FORMAT_SNIFF_CHARACTERS, MAX_RECORD_CHARACTERS, decode_text
lazy from flowsift.scoring.detector import Detector

logger = logging.getLogger(__name__)

SETTLE_SECONDS = 2.0  # a file that is written in one go is read once it has been unchanged for this long
MISSING_FILE_SECONDS = 30 * 86400  # how long the checkpoint of a vanished file is kept
CONTEXT_BYTES = 8192


class Position(msgspec.Struct, frozen=True):
    path: str
    head: str  # the digest of the first record or packet, or of all of another file that is read whole
    input_name: str
    name_scope: str
    offset: int = 0
    tail: str = compute_digest(b"")
    signature: str = ""  # of the file, if nothing was left to read
    missing_since: float | None = None
    is_partly_stored: bool = False  # of a capture, whose `offset` is its size

    @property
    def key(self) -> str:
        return f"file:{self.head}:{self.path}"


class InputReader:
    """Its positions advance as it yields. If a commit fails, create a new reader from the database."""

    def __init__(
        self,
        locations: Sequence[str],
        checkpoints: Mapping[str, Any],
        idle_seconds: float,
        own_paths: tuple[str, ...],
    ) -> None:
        """A capture, or a last line without a newline, is complete after `idle_seconds` without a change.

        `own_paths` are the prefixes of the files that the detector writes, which are never inputs.
        """
        self._own_paths = own_paths
        self.file_errors: dict[str, str] = {}
        self.has_pending_files = False
        self._locations, self._idle_seconds = locations, idle_seconds
        self._first_read_times = {key: value for key, value in checkpoints.items() if key.startswith("path:")}
        self._positions = defaultdict[str, dict[str, Position]](dict)  # by head, then by path
        self._signatures: set[tuple[str, str]] = set()  # of the files that have nothing to read
        for key, value in checkpoints.items():
            if key.startswith("file:"):
                position = msgspec.convert(value, Position)
                self._positions[position.head][position.path] = position
                self._signatures.add((position.path, position.signature))

    def read_increments(self, flow_models: Sequence[Detector] = ()) -> Iterator[Increment]:
        self.has_pending_files = False
        files: dict[str, tuple[WatchedFile, float]] = {}
        for location in self._locations:
            if (key := f"path:{location}") not in self._first_read_times:
                self._first_read_times[key] = time.time() - SETTLE_SECONDS
                yield Increment(checkpoints={key: self._first_read_times[key]})
            since = self._first_read_times[key]
            try:
                for file in list_watched_files(location, since):
                    if not file.is_archive or file.path not in files:
                        files[file.path] = file, since
                if location not in files:
                    self.file_errors.pop(location, None)
            except (FlowsiftError, OSError) as error:
                self._report_error(location, error)
        # Names come first, so that few stored flows need rewriting.
        for file, since in sorted(
            files.values(), key=lambda item: ("conn" in item[0].path, item[0].modified_at)
        ):
            if (file.path, file.signature) not in self._signatures and not self._is_own_file(file.path):
                yield from self._read_file_safely(file, since, flow_models)
        listed = {(file.path, file.signature) for file, _ in files.values()}
        self._signatures &= listed
        self.file_errors = {
            path: text for path, text in self.file_errors.items() if path in files or path in self._locations
        }
        yield Increment(checkpoints=dict(self._expire_positions(set(files))))

    def _read_file_safely(
        self, file: WatchedFile, since: float, flow_models: Sequence[Detector]
    ) -> Iterator[Increment]:
        try:
            with open_watched_file(file.path) as raw_file:
                stream = LogStream(raw_file)
                yield from self._read_file(file, raw_file, stream, since, flow_models)
                stream.check_complete()
            self.file_errors.pop(file.path, None)
        except FileNotFoundError:  # rotated since it was listed
            self.has_pending_files = True
        except OSError as error:  # a retry may succeed without a change of the file
            self._report_error(file.path, error)
        except Exception as error:  # one file must not stop detection, whatever its parser raises
            if isinstance(error, CorruptFileError) and not self._is_idle(file, SETTLE_SECONDS):
                return
            self._signatures.add((file.path, file.signature))
            if file.is_named or not isinstance(error, UnsupportedInputError):
                self._report_error(file.path, error)

    def _read_file(
        self,
        file: WatchedFile,
        raw_file: Any,
        stream: LogStream,
        since: float,
        flow_models: Sequence[Detector],
    ) -> Iterator[Increment]:
        head, is_capture = stream.compute_head_digest(), detect_binary_format(stream.prefix) == "pcap"
        if not stream.prefix or (
            file.is_archive and file.modified_at < since and head not in self._positions
        ):
            self._signatures.add((file.path, file.signature))
            return
        if head is None or stream.is_compressed:
            is_growing = is_capture or stream.is_line_oriented()
            is_growing = is_growing and not stream.is_compressed
            if not self._is_idle(file, self._idle_seconds if is_growing else SETTLE_SECONDS):
                return
        identity = stream.compute_capture_digest() if is_capture else head
        position = self._find_position(file.path, identity or stream.compute_content_digest(), stream)
        role = classify_log(file.path, decode_text(stream.prefix))
        parser = ChunkParser(file.path, role, position.name_scope, position.input_name, flow_models)
        if head:
            yield from self._read_lines(file, stream, parser, position)
            return
        size_bytes = stream.measure_size() if is_capture else 1
        end = msgspec.structs.replace(
            position,
            offset=size_bytes,
            tail=compute_digest(stream.read_tail(size_bytes)),
            is_partly_stored=False,
        )
        errors: list[str] = []
        if position != end:
            raw_file.seek(0)
            # Rejected rows are counted with the checkpoint, so that a restart does not count them again.
            for index, increment in enumerate(parser.parse_file(raw_file)):
                if is_capture and not index:
                    # Metering a grown capture changes the records of the connections that were open.
                    increment.replaced_inputs = {position.input_name} if position.offset else set()
                    increment.extend(self._save_position(msgspec.structs.replace(end, is_partly_stored=True)))
                errors += increment.errors
                yield replace(increment, errors=[])
        _log_rejected_rows(file.path, errors, 0)
        yield replace(self._save_position(end, "" if stream.is_truncated else file.signature), errors=errors)

    def _read_lines(
        self, file: WatchedFile, stream: LogStream, parser: ChunkParser, position: Position
    ) -> Iterator[Increment]:
        head_size = len(match[0]) if (match := HEAD.match(stream.prefix)) else 0
        context = stream.prefix[: max(stream.prefix.rfind(b"\n", 0, CONTEXT_BYTES) + 1, head_size)]
        if len(stream.prefix) == FORMAT_SNIFF_CHARACTERS and not position.offset:
            # This rejects a large log of other events, such as weird.log, without reading it all.
            parser.parse_lines(stream.prefix[: stream.prefix.rfind(b"\n") + 1], b"")
        tail = stream.read_tail(position.offset)
        for chunk in stream.iterate_chunks(position.offset):
            chunk_context = context[: position.offset]
            if not chunk.endswith(b"\n") and len(chunk) <= MAX_RECORD_CHARACTERS:
                if not self._is_idle(file, self._idle_seconds):
                    yield self._save_position(position)
                    return
                # The writer may still complete this line, so the offset stays before it.
                last_line = replace(parser, input_name=secrets.token_hex(8)).parse_lines(chunk, chunk_context)
                yield replace(last_line, errors=[])
                break
            increment = _parse_within_limits(parser, chunk, chunk_context)
            _log_rejected_rows(file.path, increment.errors, position.offset)
            tail = (tail + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
            position = msgspec.structs.replace(
                position, offset=position.offset + len(chunk), tail=compute_digest(tail)
            )
            yield increment.extend(self._save_position(position))
        yield self._save_position(position, "" if stream.is_truncated else file.signature)

    def _find_position(self, path: str, head: str, stream: LogStream) -> Position:
        known = sorted(self._positions.get(head, {}).values(), key=lambda each: each.offset)
        position = Position(path, head, secrets.token_hex(8), get_scope_name(path))
        matches = [each for each in known if compute_digest(stream.read_tail(each.offset)) == each.tail]
        if not matches:
            return position
        best = matches[-1]
        # If a copy was read further, this file's next lines may be stored under that input name already.
        is_behind = any(each.input_name == best.input_name and each.offset > best.offset for each in known)
        input_name = position.input_name if is_behind else best.input_name
        return msgspec.structs.replace(best, path=path, input_name=input_name, missing_since=None)

    def _save_position(self, position: Position, signature: str = "") -> Increment:
        position = msgspec.structs.replace(position, signature=signature)
        self._signatures.add((position.path, signature))
        if self._positions[position.head].get(position.path) == position:
            return Increment()
        self._positions[position.head][position.path] = position
        return Increment(checkpoints={position.key: msgspec.to_builtins(position)})

    def _expire_positions(self, listed_paths: set[str]) -> Iterator[tuple[str, Any]]:
        """Yield the checkpoints that change because their content has left its path."""
        now = time.time()
        for position in [each for by_path in self._positions.values() for each in by_path.values()]:
            is_watched = position.path in listed_paths or position.path.startswith(tuple(self._locations))
            if not is_watched or (position.path, position.signature) in self._signatures:
                continue
            if position.missing_since is None:
                position = msgspec.structs.replace(position, missing_since=now)
                self._positions[position.head][position.path] = position
                yield position.key, msgspec.to_builtins(position)
            elif now - position.missing_since > MISSING_FILE_SECONDS:
                del self._positions[position.head][position.path]
                yield position.key, None

    def _is_own_file(self, path: str) -> bool:
        return (path if "://" in path else os.path.realpath(path)).startswith(self._own_paths)

    def _is_idle(self, file: WatchedFile, seconds: float) -> bool:
        """A time in the future comes from another machine's clock, and must not delay a file for ever."""
        is_idle = abs(time.time() - file.modified_at) >= seconds
        self.has_pending_files |= not is_idle
        return is_idle

    def _report_error(self, path: str, error: Exception) -> None:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        message = f"{path}: {cause.removeprefix(f'{path}: ')}"
        if self.file_errors.get(path) != message:
            logger.warning(f"Cannot read {message}")
        self.file_errors[path] = message


def _parse_within_limits(parser: ChunkParser, lines: bytes, context: bytes) -> Increment:
    """Bisect to the lines that exceed a limit, and reject only those."""
    if not lines.endswith(b"\n"):
        return Increment(errors=[f"a line is longer than {len(lines):,} bytes"])
    try:
        return parser.parse_lines(lines, context)
    except LimitExceededError as error:
        middle = lines.rfind(b"\n", 0, len(lines) // 2) + 1 or lines.find(b"\n") + 1
        if middle == len(lines):
            return Increment(errors=[str(error)])
        if not context:
            raise
    first = _parse_within_limits(parser, lines[:middle], context)
    return first.extend(_parse_within_limits(parser, lines[middle:], context))


def _log_rejected_rows(path: str, errors: Sequence[str], offset: int) -> None:
    if errors:
        logger.warning(f"{path}: rejected {len(errors):,} of the rows from byte {offset:,} on: {errors[0]}")
