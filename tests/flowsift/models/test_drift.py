import msgspec
import numpy as np
import pytest

from flowsift.models.drift import DriftReference, ReferenceDistribution, build_reference


def simulate_traffic(seed, count=5000):
    random = np.random.default_rng(seed)
    columns = [
        random.lognormal(size=count),
        random.choice(4, count, p=[0.7, 0.2, 0.095, 0.005]),
        np.zeros(count),
        np.full(count, np.nan),
    ]
    return np.column_stack(columns).astype(np.float32), random.beta(0.3, 2, count)


@pytest.fixture(scope="module")
def reference():
    return ReferenceDistribution(
        msgspec.json.decode(
            msgspec.json.encode(build_reference(*simulate_traffic(0), categorical=[1])), type=DriftReference
        )
    )


def test_same_distribution_has_no_drift(reference):
    counts = reference.count_bins(*simulate_traffic(1))
    assert max(reference.compute_drift(counts)) < 0.02
    assert reference.count_flows(counts) == 5000


@pytest.mark.parametrize(("column", "value"), [(0, 50), (0, np.nan), (1, 1), (1, 200), (2, 1), (3, 0)])
def test_only_the_changed_column_drifts(reference, column, value):
    matrix, scores = simulate_traffic(1)
    matrix[::2, column] = value
    drifted = [index > 0.25 for index in reference.compute_drift(reference.count_bins(matrix, scores))]
    assert drifted == [index == column for index in range(5)]


def test_scores_drift(reference):
    matrix, scores = simulate_traffic(1)
    assert reference.compute_drift(reference.count_bins(matrix, 1 - scores))[-1] > 1


def test_weights_equal_duplicated_rows():
    matrix, scores = simulate_traffic(2, 300)
    counts = np.random.default_rng(3).integers(1, 9, 300)
    expected = build_reference(matrix.repeat(counts, axis=0), scores.repeat(counts), [1])
    assert build_reference(matrix, scores, [1], counts) == expected
