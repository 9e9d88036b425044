"""Regularity of intervals and sizes.

Both look for the dominant cluster of values, so that pauses, retries and one large transfer do not
distort them as they would a mean or a variance.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from flowsift.runtime.jit import inline_kernel, jit_kernel

MIN_FLOW_COUNT = 4
MIN_INTERVAL_MS = 1000  # flows that start closer together are one contact
INTERVAL_CLUSTER_RATIO = 3.2  # 50% jitter spreads intervals over a factor of 3
SIZE_CLUSTER_RATIO = 1.25
CLUSTER_PRIOR_COUNT = 4  # keeps a cluster of one long pause from winning
MIN_SAMPLED_CYCLE_COUNT = 8
SAMPLE_TIME_COUNT = 61
VALUE_BITS = 42  # milliseconds until the year 2109
SLICE_FLOWS = 65_536  # the temporary arrays of one slice fit in the CPU's cache

_INTERVAL_NAMES = ("cycle_count", "interval", "regularity", "jitter")
_SIZE_NAMES = ("typical_bytes", "size_regularity")
_ACTIVITY_NAMES = ("peak_flows_per_minute", "active_hours", "largest_flow_ms")


def measure_series(start_times_ms: pa.ListArray, flow_sizes: pa.ListArray) -> dict[str, pa.Array]:
    """Return one measurement of each name per pair of parallel, unsorted lists. Short lists measure 0.

    `regularity` is 1 when every interval is in one cluster, and about 0.6 for random arrivals. Longer
    intervals count against it by their number, and shorter ones by the time that they take.
    """
    offsets = start_times_ms.offsets.to_numpy()
    starts = [0, *(np.flatnonzero(np.diff(offsets[:-1] // SLICE_FLOWS)) + 1).tolist()]
    slices = [
        _measure_slice(start_times_ms[start:end], flow_sizes[start:end])
        for start, end in pairwise([*starts, len(start_times_ms)])
    ]
    return {name: pa.concat_arrays([each[name] for each in slices]) for name in slices[0]}


def _measure_slice(start_times_ms: pa.ListArray, flow_sizes: pa.ListArray) -> dict[str, pa.Array]:
    lengths = start_times_ms.value_lengths().to_numpy()
    indices = np.flatnonzero(lengths >= MIN_FLOW_COUNT)
    offsets = np.concatenate([[0], np.cumsum(lengths[indices])])
    # A flow without a time gets 0, and so forms no interval with another such flow.
    times = start_times_ms.take(indices).flatten().fill_null(0).to_numpy()
    sizes = flow_sizes.take(indices).flatten().to_numpy()
    sorted_times = _sort_lists(times, offsets)
    intervals = np.diff(sorted_times, prepend=0)
    intervals[offsets[:-1]] = 0
    names = (*_INTERVAL_NAMES, *_SIZE_NAMES, *_ACTIVITY_NAMES)
    results = np.zeros((len(names), len(lengths)))
    sorted_lists = sorted_times, _sort_lists(intervals, offsets), _sort_lists(sizes, offsets)
    _measure_lists(offsets, times, sizes, *sorted_lists, indices, results)
    is_sampled = results[names.index("cycle_count")] >= MIN_SAMPLED_CYCLE_COUNT
    sample_lengths = np.minimum(lengths, SAMPLE_TIME_COUNT) * is_sampled
    ends = np.zeros(len(lengths), np.int64)
    ends[indices] = offsets[1:]
    sample_times = _take_tails(sorted_times, ends, sample_lengths)
    return dict(zip(names, map(pa.array, results), strict=True)) | {"sample_times": sample_times}


def _sort_lists(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """One vectorised sort of keys that begin with the list's index is faster than a sort per list."""
    list_keys = np.arange(len(offsets) - 1) << VALUE_BITS
    keys = list_keys.repeat(np.diff(offsets)) | values.clip(0, 2**VALUE_BITS - 1)
    keys.sort()
    return np.bitwise_and(keys, 2**VALUE_BITS - 1, out=keys)


def _take_tails(values: np.ndarray, ends: np.ndarray, lengths: np.ndarray) -> pa.ListArray:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(
        offsets, values[np.arange(offsets[-1]) + (ends - offsets[1:]).repeat(lengths)]
    )


@jit_kernel
def _measure_lists(
    offsets: np.ndarray,
    times: np.ndarray,
    sizes: np.ndarray,
    sorted_times: np.ndarray,
    sorted_intervals: np.ndarray,
    sorted_sizes: np.ndarray,
    result_indices: np.ndarray,
    results: np.ndarray,
) -> None:
    for list_index in range(len(result_indices)):
        start, end = offsets[list_index], offsets[list_index + 1]
        values = (
            _measure_intervals(sorted_intervals[start:end])
            + _measure_sizes(sorted_sizes[start:end])
            + _measure_activity(sorted_times[start:end])
            + (_find_largest_flow_time(times[start:end], sizes[start:end]),)
        )
        for name_index in range(len(values)):
            results[name_index, result_indices[list_index]] = values[name_index]


@inline_kernel
def _measure_intervals(intervals: np.ndarray) -> tuple[float, float, float, float]:
    best, best_merit = (0.0, 0.0, 0.0, 0.0), 0.0
    end, shorter_time, cluster_time = 0, 0, 0
    for start in range(len(intervals)):
        if intervals[start] < MIN_INTERVAL_MS:
            end, shorter_time = start + 1, shorter_time + intervals[start]
            continue
        while end < len(intervals) and intervals[end] <= INTERVAL_CLUSTER_RATIO * intervals[start]:
            cluster_time += intervals[end]
            end += 1
        size, cycle_count = end - start, len(intervals) - start
        regularity = size / cycle_count * cluster_time / (cluster_time + shorter_time)
        merit = regularity * size / (size + CLUSTER_PRIOR_COUNT)
        if merit > best_merit:
            median = intervals[start + size // 2]
            spread = intervals[start + size * 9 // 10] - intervals[start + size // 10]
            # Jitter is the half-width of a uniform distribution with this spread between its deciles.
            best = float(cycle_count), median / 1000, regularity, spread / (2 * 0.8 * median)
            best_merit = merit
        cluster_time -= intervals[start]
        shorter_time += intervals[start]
    return best


@inline_kernel
def _measure_sizes(sizes: np.ndarray) -> tuple[float, float]:
    end, best_start, best_size = 0, 0, 0
    for start in range(len(sizes)):
        while end < len(sizes) and sizes[end] <= SIZE_CLUSTER_RATIO * sizes[start]:
            end += 1
        if end - start > best_size:
            best_start, best_size = start, end - start
    return float(sizes[best_start + best_size // 2]), best_size / len(sizes)


@inline_kernel
def _measure_activity(times: np.ndarray) -> tuple[float, float]:
    """Return the most flows in any minute, and the number of clock hours that have a flow."""
    start, peak_count, hour_count, last_hour = 0, 0, 0, -1
    for end in range(len(times)):
        if times[end] == 0:
            start = end + 1
            continue
        while times[end] - times[start] >= 60_000:
            start += 1
        peak_count = max(peak_count, end + 1 - start)
        hour_count += times[end] // 3_600_000 != last_hour
        last_hour = times[end] // 3_600_000
    return float(peak_count), float(hour_count)


@inline_kernel
def _find_largest_flow_time(times: np.ndarray, sizes: np.ndarray) -> float:
    best = 0
    for index in range(len(times)):
        if sizes[index] > sizes[best] or (sizes[index] == sizes[best] and times[index] > times[best]):
            best = index
    return float(times[best])
