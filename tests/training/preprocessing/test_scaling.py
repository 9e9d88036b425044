import numpy as np

from training.preprocessing.scaling import LinearPreprocessor


def test_linear_preprocessor_matches_expected_values():
    X = np.array([[1 - np.e, 4, 9], [np.e**3 - 1, 6, 9], [np.nan, 4, 9]])
    # The logarithms are -1 and 3: mean 1, standard deviation 2.
    preprocessor = LinearPreprocessor(X, categorical=[1])
    actual = preprocessor.transform(np.array([[np.e**5 - 1, 6, 9], [np.nan, 5, 1e9]]))
    np.testing.assert_allclose(actual, [[2, 0, 0, 1], [0, 0, 0, 0]])
