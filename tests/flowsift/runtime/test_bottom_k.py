from collections import Counter
from itertools import batched

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowsift.runtime.bottom_k import BottomKSampler


class IndexBatch(list):
    def take(self, indices):
        return IndexBatch(self[index] for index in indices)

    @classmethod
    def concat(cls, batches):
        return cls(index for batch in batches for index in batch)


@given(st.lists(st.integers(0, 30), min_size=1), st.integers(1, 10), st.integers(1, 10))
def test_sample_has_first_row_and_count_of_lowest_keys(keys, max_size, batch_size):
    sampler = BottomKSampler(max_size)
    for indices in batched(range(len(keys)), batch_size, strict=False):
        sampler.add(IndexBatch(indices), np.array(keys, np.uint64)[list(indices)])
    sample, expected_keys = sampler.get_sample(), sorted(set(keys))[:max_size]
    assert sample.keys.tolist() == expected_keys
    assert sample.rows == [keys.index(key) for key in expected_keys]
    assert sample.counts.tolist() == [Counter(keys)[key] for key in expected_keys]
