"""64-bit hashes of Arrow strings and of integer tuples, equal in every process."""

import numpy as np
import pyarrow as pa

from flowsift.runtime.jit import as_readonly_array, inline_kernel, jit_kernel


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Return one int64 hash per value of a `string` array. Null and the empty string hash to 0."""
    hashes = np.zeros(len(strings), np.int64)
    if strings.null_count < len(strings):
        strings = strings.fill_null("") if strings.null_count else strings
        _, offset_buffer, text_buffer = strings.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset)
        _hash_slices(
            as_readonly_array(offsets), as_readonly_array(np.frombuffer(text_buffer or b"", np.uint8)), hashes
        )
    return hashes


@inline_kernel
def combine_hashes(seed: int, value: int) -> int:
    """Mix `value` into `seed`, with the finaliser of SplitMix64."""
    mixed = np.uint64(seed) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(value)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed ^ (mixed >> np.uint64(31)))  # type: ignore[return-value]


@jit_kernel
def _hash_slices(offsets: np.ndarray, text: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        digest, end = 0, offsets[row + 1]
        for word_start in range(offsets[row], end, 8):
            word = 0
            for index in range(word_start, min(word_start + 8, end)):
                word = (word << 8) | text[np.uint64(index)]
            digest = combine_hashes(digest, word)
        hashes[row] = digest
