import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.ensemble import ExtraTreesClassifier

from flowsift.engine import Engine
from flowsift.engine.kernels.block_buffers import BlockBuffers
from flowsift.engine.kernels.trees import add_tree_scores_by_block
from flowsift.errors import FlowsiftError
from flowsift.runtime.jit import as_readonly_array
from training.compiling import (
    Tree,
    build_forest_member,
    build_linear_member,
    build_voting_ensemble,
    compile_member,
)


@pytest.fixture(scope="module")
def engine(ensemble):
    return Engine(ensemble)


@pytest.fixture(scope="module")
def expected(engine, matrix):
    return engine.predict_proba(matrix, threads=1)


@pytest.mark.parametrize("size", [1, 31, 32, 255, 257, 1025, 2049])
def test_results_are_bit_identical_for_any_batch_size(engine, matrix, expected, size):
    parts = [engine.predict_proba(matrix[start : start + size]) for start in range(0, len(matrix), size)]
    np.testing.assert_array_equal(np.vstack(parts), expected)


def test_results_are_bit_identical_for_any_thread_count(engine, matrix, expected):
    with ThreadPoolExecutor(4) as callers:
        for probabilities in callers.map(
            lambda threads: engine.predict_proba(matrix, threads), [1, 2, 3, 7] * 3
        ):
            np.testing.assert_array_equal(probabilities, expected)


def test_only_large_batches_use_multiple_threads(engine, matrix, monkeypatch):
    monkeypatch.setenv("FLOWSIFT_THREADS", "3")
    callers, barrier = set(), threading.Barrier(3, timeout=60)
    monkeypatch.setattr(engine, "_count_votes", lambda *_: callers.add(threading.get_ident()))
    engine.predict_proba(matrix[:1000])
    assert callers == {threading.get_ident()}
    monkeypatch.setattr(engine, "_count_votes", lambda *_: barrier.wait())
    engine.predict_proba(matrix)


def test_kernels_release_the_gil(engine, matrix):
    arguments, is_running, stop = (
        (
            as_readonly_array(matrix),
            *engine._plan,
            BlockBuffers.allocate(engine._plan.simd),
            np.zeros((20, len(matrix))),
        ),
        [],
        [],
    )
    add_tree_scores_by_block(*arguments)

    def run_kernel_loop():
        is_running.append(True)
        for _ in range(20_000):
            if not stop:
                add_tree_scores_by_block(*arguments)
        is_running.clear()

    interval, worker = sys.getswitchinterval(), threading.Thread(target=run_kernel_loop)
    # The interpreter never preempts the worker now, so only the kernel can release the GIL.
    sys.setswitchinterval(1000)
    try:
        worker.start()
        stop.append(True)
        assert is_running
    finally:
        sys.setswitchinterval(interval)
        worker.join()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_works_in_a_forked_child(engine, matrix, expected):
    engine.predict_proba(matrix, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(engine.predict_proba(matrix, threads=2), expected),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@given(X=arrays(np.float32, (40, 4), elements=st.floats(width=32)))
def test_any_float_input_returns_valid_probabilities(engine, X):
    probabilities = engine.predict_proba(X)
    assert probabilities.min() >= 0 and probabilities.max() <= 1
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities[:5], engine.predict_proba(X[:5]))
    assert np.isfinite(engine.contributions(X, 0)).all()


def test_any_memory_layout_and_empty_input_are_supported(engine, matrix, expected):
    for X in (np.asfortranarray(matrix), matrix.astype(np.float64), matrix.tolist()):
        np.testing.assert_array_equal(engine.predict_proba(X), expected)
    assert engine.predict_proba(matrix[:0]).shape == (0, 3)
    assert engine.contributions(matrix[:0], []).shape == (0, 4)
    assert engine.novelty(matrix) is None


@pytest.mark.parametrize("shape", [(4,), (2, 3), (2, 5), (1, 2, 4)])
def test_matrix_of_wrong_shape_is_rejected(engine, shape):
    with pytest.raises(FlowsiftError, match="4 columns"):
        engine.predict_proba(np.zeros(shape))


def test_tree_deeper_than_simd_step_limit():
    depth = 600
    nodes = np.arange(2 * depth + 1)
    left = np.where((nodes % 2 == 0) & (nodes < 2 * depth), nodes + 1, -1)
    values = np.column_stack([nodes // 2, depth - nodes // 2])
    chain = Tree(left, left + 1, 0 * nodes, nodes // 2, 0 * nodes, values, np.ones(len(nodes)))
    x = np.arange(depth + 1)
    probabilities = Engine(build_voting_ensemble([build_forest_member([chain])], 1, 2)).predict_proba(
        x[:, None]
    )
    np.testing.assert_allclose(probabilities[:, 0], x / depth, atol=1e-6)


@pytest.mark.parametrize("class_count", [2, 16, 19])
def test_packed_votes_match_the_forest(class_count):
    """Over 15 trees fill the 4-bit counters, classes from 16 have none, and deep leaves are not exits."""
    rng = np.random.default_rng(class_count)
    X = rng.choice(
        np.float32([0, -0.0, np.nan, *rng.normal(size=400)]), (1500, 3), p=[0.1] * 3 + [0.7 / 400] * 400
    )
    forest = ExtraTreesClassifier(33, random_state=0).fit(X[:900], rng.integers(class_count, size=900))
    engine = Engine(build_voting_ensemble([compile_member(forest)], 3, class_count))
    np.testing.assert_allclose(engine.predict_proba(X), forest.predict_proba(X), atol=1e-7)


def test_tiny_leaf_values_do_not_depend_on_the_order_of_addition():
    def build_leaf(values):
        return Tree(*np.array([[-1], [-1], [0], [0], [0]]), np.array([values]), np.ones(1))

    trees = [build_leaf([1, 1e-16])] * 13 + [build_leaf([0, 1]), build_leaf([1, 0])]
    engine = Engine(build_voting_ensemble([build_forest_member(trees)], 1, 2))
    np.testing.assert_array_equal(engine.predict_proba(np.zeros((40, 1)))[:1], engine.predict_proba([[0]]))


def test_used_engine_can_be_pickled(engine, matrix, expected):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(engine)).predict_proba(matrix), expected)


def test_contributions_sum_to_probability_minus_a_constant(engine, matrix, expected):
    target_classes = np.arange(len(matrix)) % 3
    contributions = engine.contributions(matrix, target_classes)
    residual = expected[np.arange(len(matrix)), target_classes] - contributions.sum(axis=1)
    np.testing.assert_allclose(residual, residual[target_classes], atol=1e-5)
    assert residual[:3].sum() == pytest.approx(1, abs=1e-5)
    assert not contributions[:, 3].any()
    np.testing.assert_allclose(
        engine.contributions(matrix[7:8], target_classes[7:8]), contributions[7:8], atol=1e-12
    )


def test_linear_contributions_are_proportional_to_terms():
    engine = Engine(build_voting_ensemble([build_linear_member([[3.0], [-1.0]], [0.0], centre=1)], 2, 2))
    probability_change = 1 / (1 + np.exp(-2)) - 0.5
    np.testing.assert_allclose(
        engine.contributions([[2, 2]], [1]), [[1.5 * probability_change, -0.5 * probability_change]]
    )
