import numpy as np

from training.preprocessing.oversampling import oversample_minority_classes


def make_classes(counts):
    y = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(0).normal(y[:, None], 1, (len(y), 3)).astype(np.float32), y


def test_minority_classes_grow_to_the_majority_size_except_single_rows():
    X, y = make_classes([50, 10, 2, 1])
    X_resampled, y_resampled = oversample_minority_classes(X, y, max_rows=1000, seed=0)
    assert np.bincount(y_resampled).tolist() == [50, 50, 50, 1]
    np.testing.assert_array_equal(X_resampled[: len(X)], X)


def test_max_rows_bounds_the_synthetic_row_count():
    _, y_resampled = oversample_minority_classes(*make_classes([5000, 400, 30, 3]), max_rows=1000, seed=0)
    assert np.bincount(y_resampled).tolist() == [5000, 400, 250, 250]


def test_numbers_are_interpolated_and_categories_and_missing_values_copied():
    pair = [[0, 1000, 2, np.nan], [1, 3000, 200, 5]]
    X, y = np.array([[9, -1e30, 7, 1]] * 100 + pair, np.float32), np.r_[[0] * 100, 1, 1]
    synthetic = oversample_minority_classes(X, y, categorical=[2], max_rows=1000, seed=0)[0][len(X) :]
    assert len(np.unique(synthetic[:, 0])) == 98
    np.testing.assert_allclose(synthetic[:, 1], 1000 + 2000 * synthetic[:, 0], rtol=1e-6)
    expected = np.where(synthetic[:, :1] < 0.5, pair[0][2:], pair[1][2:])
    np.testing.assert_array_equal(synthetic[:, 2:], expected)


def test_categorical_rows_gain_no_new_combination():
    X, y = np.array([[0, 0]] * 30 + [[1, 5], [3, 9], [8, 2]], np.float32), np.r_[[0] * 30, 1, 1, 1]
    X_resampled, _ = oversample_minority_classes(X, y, categorical=[0, 1], max_rows=100, seed=0)
    assert len(X_resampled) == 60
    np.testing.assert_array_equal(np.unique(X_resampled, axis=0), np.unique(X, axis=0))
