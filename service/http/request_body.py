"""Decodes a request body of any supported format into records or a flow batch."""

import codecs
from typing import Any, NamedTuple, NoReturn

import numpy as np

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.readers.json_decoding import NESTING_LIMIT_FAILURE, DecodeFailure, decode_json
from flowsift.readers.limits import check_record_count, find_opening_brackets
from flowsift.readers.text_stream import decode_text, strip_leading_nuls
from flowsift.schema.batch import FlowBatch
from flowsift.scoring.batch_reader import BatchReader
from service.http.arrow_body import read_arrow
from service.http.body_format import BodyFormat, detect_body_format
from service.http.msgpack_body import MAX_CONTAINERS_PER_RECORD, decode_msgpack
from service.settings import ServiceSettings

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class RequestBody(NamedTuple):
    data: bytes
    format: BodyFormat

    def decode_records(self, max_records: int) -> list[Any] | None:
        """Return one object for each record, or None for a tabular format."""
        if self.format in (BodyFormat.CSV, BodyFormat.ARROW):
            return None
        if self.format is BodyFormat.MSGPACK:
            return decode_msgpack(self.data, max_records)
        records = decode_json(self.data, lines=self.format is not BodyFormat.JSON_ARRAY)
        check_record_count(len(records), max_records)
        if self.format is BodyFormat.JSON_OBJECTS and all(type(record) is not dict for record in records):
            _reject_body_without_objects(records)
        return records

    def read_batch(self, reader: BatchReader, settings: ServiceSettings) -> FlowBatch:
        data, max_records = self.data, settings.max_records
        if self.format is BodyFormat.ARROW:
            table = read_arrow(data, settings.max_expanded_bytes)
            check_record_count(len(table), max_records)
            return reader.read_table(table)
        if self.format is BodyFormat.MSGPACK:
            return reader.read_records(decode_msgpack(data, max_records), max_records=max_records)
        if len(data) > max_records:
            self._check_text_limits(max_records)
        if self.format is BodyFormat.CSV:
            flows = _read_csv(reader, data)
            check_record_count(len(flows), max_records)
            return flows
        if self.format is BodyFormat.JSON_ARRAY or data.startswith(b"{"):
            flows = reader.read_json(data, max_records)
            if self.format is not BodyFormat.JSON_OBJECTS or len(flows.errors) < len(flows):
                return flows
        # The slower path: the first line is not an object, or the body may contain no object at all.
        return reader.read_records(self.decode_records(max_records) or [], max_records=max_records)

    def _check_text_limits(self, max_records: int) -> None:
        """Count line breaks and brackets before a parser allocates objects for them."""
        octets = np.frombuffer(self.data, np.uint8)
        if self.format is not BodyFormat.JSON_ARRAY:
            for line_break in b"\n\r" if self.format is BodyFormat.CSV else b"\n":
                check_record_count(int(np.count_nonzero(octets == line_break)) - 1, max_records)
        max_containers = MAX_CONTAINERS_PER_RECORD * max_records
        if len(octets) > max_containers and np.count_nonzero(find_opening_brackets(octets)) > max_containers:
            raise LimitExceededError(
                f"The body has over {max_containers:,} objects and arrays. Send smaller batches."
            )


def parse_request_body(data: bytes, content_type: bytes) -> RequestBody:
    """Normalise the text encoding of `data` and detect its format. Records are decoded on demand."""
    data = strip_leading_nuls(data)
    if data.startswith(_BYTE_ORDER_MARKS):
        data = decode_text(data).encode()
    return RequestBody(data, detect_body_format(data, content_type))


def _read_csv(reader: BatchReader, data: bytes) -> FlowBatch:
    if b"\n" in data or b"\r" in data:
        return reader.read_csv(data)
    try:
        if len(flows := reader.read_csv(data)):
            return flows
        cause = "it contains no flow"
    except FlowsiftError as error:
        cause = str(error)
    raise FlowsiftError(
        f"The body is a single line, and {cause}. curl's -d removes a file's line breaks; use --data-binary."
    )


def _reject_body_without_objects(records: list[Any]) -> NoReturn:
    failure = next((record for record in records if isinstance(record, DecodeFailure)), None)
    if failure is NESTING_LIMIT_FAILURE:
        raise LimitExceededError(NESTING_LIMIT_FAILURE.reason)
    detail = f" ({failure.reason})" if failure else ""
    raise FlowsiftError(f"The body contains no JSON object{detail}. Send an object with a flow's fields.")
