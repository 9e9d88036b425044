"""Limits on nesting and density, checked on the bytes before any parser allocates objects for them."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from flowsift.errors import LimitExceededError

MAX_NESTING_DEPTH = 1024  # msgpack's unpacker has the same limit
MAX_RECORD_STARTS = 1_000_000  # line breaks and opening brackets in one block
MAX_WHITESPACE_BYTES = 64 << 20
BATCH_RECORD_STARTS = 100_000  # bounds the memory of one parsed batch
SHORT_INPUT_BYTES = 1 << 15  # up to this size, counting brackets is faster than NumPy's call overhead
SCAN_BYTES = 1 << 18  # fits the processor's cache


def check_record_count(record_count: int, max_records: int | None) -> None:
    if max_records is not None and record_count > max_records:
        raise LimitExceededError(
            f"The request exceeds the limit of {max_records:,} records (FLOWSIFT_MAX_RECORDS). "
            "Send smaller batches."
        )


def count_byte(data: bytes | bytearray, byte: int) -> int:
    """For large `data`, this is several times faster than `bytes.count`, and releases the GIL."""
    octets, first = np.frombuffer(data, np.uint8), data.find(byte)
    starts = range(first, len(octets), SCAN_BYTES) if first >= 0 else ()
    return sum(int(np.count_nonzero(octets[start : start + SCAN_BYTES] == byte)) for start in starts)


def find_opening_brackets(octets: np.ndarray) -> np.ndarray:
    """A mask of `[` and `{`, which differ in one bit."""
    return octets | 0x20 == ord("{")


def exceeds_nesting_depth(data: bytes) -> bool:
    """Whether JSON arrays and objects are nested deeper than MAX_NESTING_DEPTH."""
    if len(data) <= MAX_NESTING_DEPTH:
        return False
    if len(data) <= SHORT_INPUT_BYTES and data.count(b"{") + data.count(b"[") <= MAX_NESTING_DEPTH:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    depth = quote_count = 0
    for start in range(0, len(data), SCAN_BYTES):
        octets = np.frombuffer(data, np.uint8)[start : start + SCAN_BYTES]
        opening = find_opening_brackets(octets)
        brackets = np.flatnonzero(opening | (octets | 0x20 == ord("}")))
        # A bracket after an odd number of quotes is in a string. Counting them as bits is 8 times less work.
        quote_bits = np.packbits(octets == ord('"'), bitorder="little")
        parities = np.bitwise_xor.accumulate(np.bitwise_count(quote_bits))
        later_quotes = np.bitwise_count(quote_bits[brackets >> 3] >> (brackets & 7))
        brackets = brackets[(parities[brackets >> 3] ^ later_quotes ^ quote_count) & 1 == 0]
        depths = depth + np.cumsum(np.where(opening[brackets], 1, -1))
        if depths.max(initial=0) > MAX_NESTING_DEPTH:
            return True
        depth = depths[-1] if len(depths) else depth
        quote_count = (quote_count + int(parities[-1])) % 2
    return False


class DensityLimiter:
    """Rejects one file's blocks when they hold little but brackets or whitespace.

    A limit on the compression ratio would reject the logs of floods too.
    """

    def __init__(self) -> None:
        self.whitespace_bytes = 0

    def split_block(self, block: bytearray) -> Iterator[bytearray]:
        """`block` in slices of at most BATCH_RECORD_STARTS line breaks and opening brackets."""
        octets = np.frombuffer(block, np.uint8)
        slices = [octets[start : start + SCAN_BYTES] for start in range(0, len(octets), SCAN_BYTES)]
        visible_counts = accumulate(np.count_nonzero(each > ord(" ")) for each in slices)
        if all(count < 0.01 * len(octets) for count in visible_counts):
            self.whitespace_bytes += len(octets)
        if self.whitespace_bytes > MAX_WHITESPACE_BYTES:
            raise LimitExceededError(f"the file has over {MAX_WHITESPACE_BYTES >> 20} MiB of whitespace")
        line_break = ord("\n" if b"\n" in block else "\r")
        if sum(count_byte(block, byte) for byte in (line_break, *b"[{")) <= BATCH_RECORD_STARTS:
            return iter([block])
        starts = np.flatnonzero(find_opening_brackets(octets) | (octets == line_break))
        if len(starts) > MAX_RECORD_STARTS:
            raise LimitExceededError(
                f"{len(block):,} bytes hold {len(starts):,} lines, objects and arrays; "
                f"expected flow records, and at most {MAX_RECORD_STARTS:,}"
            )
        boundaries = [0, *starts[BATCH_RECORD_STARTS::BATCH_RECORD_STARTS].tolist(), len(block)]
        return (block[start:end] for start, end in pairwise(boundaries))
