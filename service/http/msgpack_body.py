"""Decodes MessagePack request bodies, within the record and nesting limits."""

from typing import Any

import msgpack

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.readers.json_decoding import DecodeFailure
from flowsift.readers.limits import MAX_NESTING_DEPTH, check_record_count

CONTAINER_TYPE_BYTES = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])  # maps and arrays
# Decoding allocates an object for each map or array, so the record limit alone does not bound memory.
MAX_CONTAINERS_PER_RECORD = 10


def decode_msgpack(data: bytes, max_records: int) -> list[Any]:
    """Decode concatenated maps, arrays of maps, or Fluent Bit's [time, map] entries."""
    container_count = 0

    def count_container(container: Any) -> Any:
        nonlocal container_count
        container_count += 1
        check_record_count(container_count // MAX_CONTAINERS_PER_RECORD, max_records)
        return container

    unpacker = msgpack.Unpacker(
        max_buffer_size=len(data),
        max_array_len=max(max_records, 1000),
        object_hook=count_container,
        list_hook=count_container,
        strict_map_key=False,
        timestamp=1,
        unicode_errors="replace",
    )
    unpacker.feed(data)
    records: list[Any] = []
    decoded_bytes = 0
    try:
        for value in unpacker:
            items = value if type(value) is list and not _is_fluent_bit_entry(value) else [value]
            records += [item[1] if _is_fluent_bit_entry(item) else item for item in items]
            check_record_count(len(records), max_records)
            decoded_bytes = unpacker.tell()
    except msgpack.StackError:
        raise LimitExceededError(
            f"The MessagePack is nested deeper than the limit of {MAX_NESTING_DEPTH:,} levels."
        ) from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        if "max_array_len" in str(error):  # msgpack raises a plain ValueError for this limit
            raise LimitExceededError(f"The MessagePack has an array of over {max_records:,} items.") from None
    if decoded_bytes < len(data):
        if not records:
            raise FlowsiftError("The MessagePack is corrupt or truncated.")
        records.append(DecodeFailure(f"the MessagePack is corrupt or truncated after byte {decoded_bytes}"))
    return records


def _is_fluent_bit_entry(value: Any) -> bool:
    is_pair = type(value) is list and len(value) == 2 and type(value[1]) is dict
    return is_pair and isinstance(value[0], list | msgpack.ExtType | int | float)
