import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from training.preprocessing.binning import MISSING_BIN, BinMapper


@given(
    arrays(np.float32, st.integers(1, 60), elements=st.floats(width=32, allow_infinity=False)),
    st.integers(2, 70),
)
def test_bins_preserve_order_and_separate_up_to_max_bins_values(column, max_bins):
    bins = BinMapper.fit(column[:, None], max_bins=max_bins).transform(column[:, None])[0].astype(int)
    is_present = ~np.isnan(column)
    np.testing.assert_array_equal(bins != MISSING_BIN, is_present)
    assert (np.diff(bins[is_present][column[is_present].argsort()]) >= 0).all()
    value_count, bin_count = len(np.unique(column[is_present])), len(np.unique(bins[is_present]))
    assert bin_count == value_count if value_count <= max_bins else bin_count <= max_bins


def test_one_frequent_value_does_not_exhaust_the_bins():
    column = np.r_[np.zeros(100_000), np.arange(1, 1001)].astype(np.float32)
    assert len(BinMapper.fit(column[:, None]).thresholds[0]) > 150
