import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from training.splitting.matrix import make_fold_masks


@given(data=st.data(), by_time=st.booleans())
def test_folds_keep_equal_rows_together_and_every_class_in_training(data, by_time):
    y = data.draw(arrays(int, st.integers(1, 40), elements=st.integers(0, 3), fill=st.nothing()))
    X = data.draw(arrays(np.float32, (len(y), 1), elements=st.integers(0, 20), fill=st.nothing()))
    masks = list(make_fold_masks(X, y, np.random.default_rng(0), np.arange(len(y)) if by_time else None))
    assert np.max(sum(masks)) <= 1
    for is_test in masks:
        assert set(y[~is_test]) == set(y)
        assert not set(X[is_test, 0]) & set(X[~is_test, 0])
