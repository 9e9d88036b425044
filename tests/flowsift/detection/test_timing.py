import numpy as np
import pyarrow as pa
import pytest

from flowsift.detection.timing import measure_series


def measure(intervals, sizes=None):
    times = (1e9 + 1000 * np.cumsum([0, *intervals])).astype(int).tolist()
    measurements = measure_series(pa.array([times]), pa.array([sizes or [100] * len(times)]))
    return {name: values[0].as_py() for name, values in measurements.items()}


@pytest.mark.parametrize(
    ("intervals", "expected_interval", "expected_cycle_count"),
    [
        pytest.param([60] * 100, 60, 100, id="exact"),
        pytest.param([60] * 50 + [30_000] + [60] * 50, 60, 101, id="pause"),
        pytest.param([0.1, 0.2, 300] * 40, 300, 40, id="bursts"),
        pytest.param([3, 6, 600] * 40, 600, 40, id="retries"),
    ],
)
def test_periodic_series_is_regular(intervals, expected_interval, expected_cycle_count):
    measured = measure(intervals)
    assert (measured["interval"], measured["cycle_count"]) == (expected_interval, expected_cycle_count)
    assert measured["regularity"] > 0.97


@pytest.mark.parametrize("jitter", [0.1, 0.3, 0.5])
def test_jitter_is_measured_and_keeps_regularity(jitter):
    measured = measure(60 * np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, 2000))
    assert measured["regularity"] == 1
    assert measured["jitter"] == pytest.approx(jitter, abs=0.02)


@pytest.mark.parametrize("mean_interval", [0.5, 1, 3, 60, 600])
def test_random_arrivals_are_irregular(mean_interval):
    assert measure(np.random.default_rng(0).exponential(mean_interval, 500))["regularity"] < 0.72


def test_one_large_flow_does_not_move_the_typical_size():
    measured = measure([10] * 9, [500] * 7 + [10**6] + [510] * 2)
    assert (measured["typical_bytes"], measured["size_regularity"]) == (500, 0.9)
    assert measured["largest_flow_ms"] == 1e9 + 70_000


def test_peak_rate_spans_minute_boundaries():
    assert measure([3600] + [0.5] * 99 + [3600])["peak_flows_per_minute"] == 100
