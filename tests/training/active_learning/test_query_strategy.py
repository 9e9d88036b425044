import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from training.active_learning.facility_location import draw_priority_sample
from training.active_learning.query_strategy import select_queries
from training.methods.registry import make_estimator

CATEGORY = 0


def make_clusters(sizes, seed=0, spread=0.1):
    """Well separated groups with heavy-tailed numbers, and each row's group."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(sizes)), sizes)
    X = np.exp(rng.normal(rng.uniform(0, 12, (len(sizes), 6))[group], spread))
    X[:, CATEGORY] = group % 3
    return X.astype(np.float32), group


def select_batch(X, y, count, **options):
    return select_queries(X, y, count, **{"categorical": [CATEGORY], "seed": 0, "thread_count": 1} | options)


def make_unlabelled_targets(X):
    return np.full(len(X), -1)


def are_near_duplicates(a, b):
    a, b = a.astype(float), b.astype(float)
    close = (np.sign(a) == np.sign(b)) & (np.maximum(abs(a), abs(b)) <= 1.019 * np.minimum(abs(a), abs(b)))
    return a[CATEGORY] == b[CATEGORY] and (close | (np.isnan(a) & np.isnan(b))).all()


def test_first_round_covers_every_cluster():
    X, group = make_clusters([3000, 1000, 300, 100, 100, 3])
    queries = select_batch(X, make_unlabelled_targets(X), 20)
    assert len(queries) == 20
    assert set(group[queries.rows]) == set(range(6))
    assert set(queries.reason) == {"varied", "rare"}
    assert (queries.predicted_class == -1).all() and np.isnan(queries.confidence).all()
    assert group[queries.rows[0]] == 0


def test_labelled_cluster_is_not_queried_again():
    X, group = make_clusters([500, 200, 200, 200])
    y = np.where(np.arange(len(X)) < 30, 0, -1)
    queries = select_batch(X, y, 3)
    assert set(group[queries.rows]) == {1, 2, 3}
    assert (queries.predicted_class == -1).all()


def test_later_rounds_query_the_boundary_and_keep_class_codes():
    X = np.random.default_rng(0).uniform(1, 100, (3000, 4)).astype(np.float32)
    X[:, CATEGORY] = 0
    truth = np.where(X[:, 1] > 50, 7, 3)
    queries = select_batch(X, np.where(np.arange(len(X)) < 60, truth, -1), 20)
    uncertain = queries.reason == "uncertain"
    assert uncertain.sum() >= 15
    assert np.median(abs(X[queries.rows[uncertain], 1] - 50)) < 5
    assert set(queries.predicted_class) == {3, 7}
    assert ((queries.confidence >= 0.5) & (queries.confidence <= 1)).all()


def test_selected_labels_outperform_random_labels():
    X, group = make_clusters([2500, 1200, 150, 60, 40, 30, 20, 20], spread=0.5)
    chosen, at_random = make_unlabelled_targets(X), make_unlabelled_targets(X)
    for _ in range(3):
        rows = select_batch(X, chosen, 15).rows
        chosen[rows] = group[rows]
    rows = np.random.default_rng(0).permutation(len(X))[:45]
    at_random[rows] = group[rows]
    errors = [
        1 - make_estimator("auto", random_state=0).fit(X, y).score(X, group) for y in (chosen, at_random)
    ]
    assert errors[0] < errors[1] / 3


def test_near_duplicates_are_queried_once_and_counted():
    X, group = make_clusters([5000, 1, 1], spread=0.002)
    counts = np.where(group == 0, 3, 1)
    queries = select_batch(X, make_unlabelled_targets(X), 10, counts=counts)
    assert sorted(group[queries.rows]) == [0, 1, 2]
    assert queries.similar_count.tolist() == [15_000, 1, 1]


def test_near_duplicates_of_a_label_do_not_exhaust_the_sample():
    rng = np.random.default_rng(0)
    X = np.vstack([np.full((1, 30), 100), rng.uniform(98.5, 101.5, (6000, 30)), np.full((1, 30), 110)])
    X[:, CATEGORY] = 0
    assert select_batch(X, np.append(0, make_unlabelled_targets(X)[1:]), 5).rows.tolist() == [len(X) - 1]


def test_near_duplicate_selection_is_independent_of_row_order():
    X, _ = make_clusters([100], spread=0)
    rows = [select_batch(X, make_unlabelled_targets(X), 1, seed=seed).rows[0] for seed in range(30)]
    assert 35 < np.mean(rows) < 65


def test_duplicate_counts_determine_the_first_query():
    X, group = make_clusters([20, 20, 20])
    for heavy in range(3):
        queries = select_batch(X, make_unlabelled_targets(X), 1, counts=np.where(group == heavy, 1000, 1))
        assert group[queries.rows].tolist() == [heavy]


def test_large_batch_is_complete_and_interleaves_reasons():
    X, group = make_clusters([2000, 2000], spread=4)
    queries = select_batch(X, np.where(np.arange(len(X)) % 100 == 0, group, -1), 600)
    assert len(set(queries.rows)) == 600
    assert set(queries.reason[:20]) == {"uncertain", "varied", "rare"}


def test_selection_depends_on_seed_and_not_thread_count():
    X, group = make_clusters([1500, 1500], spread=3)
    y = np.where(np.arange(len(X)) % 50 == 0, group, -1)
    first = select_batch(X, y, 10).rows.tolist()
    assert (
        first
        == select_batch(X, y, 10, thread_count=2).rows.tolist()
        != select_batch(X, y, 10, seed=1).rows.tolist()
    )


@pytest.mark.parametrize(("y", "count"), [([0, 1, 0], 5), ([-1, -1, -1], 0)])
def test_empty_pool_or_zero_count_selects_nothing(y, count):
    assert len(select_batch(np.eye(3), np.array(y), count)) == 0


@pytest.mark.filterwarnings("error")
@settings(max_examples=40)
@given(data=st.data())
def test_selection_is_maximal_without_near_duplicates(data):
    values = st.sampled_from([0, 1e-30, 1, 1.01, -1, 50, 1e30, -1e30, np.nan]).map(np.float32)
    X = data.draw(arrays(np.float32, (data.draw(st.integers(1, 25)), 3), elements=values, fill=st.nothing()))
    X[:, CATEGORY] = data.draw(arrays(int, len(X), elements=st.sampled_from([0, 254, 255])))
    y = data.draw(arrays(int, len(X), elements=st.sampled_from([-1, -1, -1, 0, 2]), fill=st.nothing()))
    count = data.draw(st.integers(1, 30))
    queries, known = select_batch(X, y, count), list(X[y >= 0])
    assert len(queries) <= count and (y[queries.rows] == -1).all() and (queries.similar_count >= 1).all()
    for row in X[queries.rows]:
        assert not any(are_near_duplicates(row, other) for other in known)
        known.append(row)
    if len(queries) < count:
        assert all(any(are_near_duplicates(row, other) for other in known) for row in X)


def test_priority_sample_keeps_heavy_rows_and_estimates_the_total():
    weights = np.append(np.ones(20_000), [5000, 0])
    rows, standing = draw_priority_sample(weights, 1000, np.random.default_rng(0))
    assert 20_000 in rows and 20_001 not in rows
    assert standing.sum() == pytest.approx(weights.sum(), rel=0.1)
