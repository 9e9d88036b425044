"""Untyped decoding of JSON into Python records."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.readers.envelopes import SYSLOG_PREFIX
from flowsift.readers.limits import MAX_NESTING_DEPTH, exceeds_nesting_depth

DECODE_ERRORS = (ValueError, RecursionError)  # msgspec's errors are ValueErrors too

_decoder = msgspec.json.Decoder()


@dataclass(frozen=True)
class DecodeFailure:
    """A placeholder for a record that could not be decoded."""

    reason: str


NESTING_LIMIT_FAILURE = DecodeFailure(
    f"the JSON is nested deeper than the limit of {MAX_NESTING_DEPTH:,} levels"
)


def decode_json(data: bytes, lines: bool = False) -> list[Any]:
    """Decode a JSON array or JSON Lines. An invalid line becomes a DecodeFailure."""
    exceeds_depth = exceeds_nesting_depth(data)
    if not lines and is_json_array(data):
        if exceeds_depth:
            raise LimitExceededError(NESTING_LIMIT_FAILURE.reason)
        try:
            (records,) = _decode_values(data)
            return records
        except DECODE_ERRORS as error:
            raise FlowsiftError(f"the JSON array is not valid: {error}") from error
    if not exceeds_depth:
        with suppress(*DECODE_ERRORS):
            return _decoder.decode_lines(data)
    records = []
    for line in data.split(b"\n"):
        if has_syslog_prefix(line):
            records.append({"message": line.decode(errors="replace")})
            continue
        if exceeds_nesting_depth(line):
            records.append(NESTING_LIMIT_FAILURE)
            continue
        try:
            records += _decode_values(line)
        except json.JSONDecodeError as error:  # its message would always name line 1
            records.append(DecodeFailure(f"not valid JSON at character {error.pos + 1}: {error.msg}"))
        except DECODE_ERRORS as error:
            records.append(DecodeFailure(f"not valid JSON: {error}"))
    return records


def has_syslog_prefix(line: bytes) -> bool:
    return not line.startswith(b"{") and bool(SYSLOG_PREFIX.match(line[:4096].decode(errors="replace")))


def is_json_array(data: bytes) -> bool:
    return data[:1024].lstrip().startswith(b"[")


def _parse_integer(digits: str) -> int | float:
    """`int` rejects thousands of digits, which would fail a whole array for one value."""
    return int(digits) if len(digits) < 100 else float(digits)


def _decode_values(data: bytes) -> list[Any]:
    try:
        return _decoder.decode_lines(data)
    except msgspec.DecodeError:
        # Python writes NaN and Infinity, which real flow meters produce and strict JSON forbids.
        return [json.loads(data.decode(errors="replace"), parse_int=_parse_integer)]
