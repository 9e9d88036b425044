import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from statsmodels.stats.proportion import proportion_confint

from flowsift.evaluation.formatting import format_confusion_matrix, format_percent, format_summary
from flowsift.evaluation.metrics import (
    ConfusionMatrix,
    DuplicateSketch,
    ScoreHistogram,
    compute_metrics,
    compute_wilson_interval,
)
from flowsift.models.metrics_summary import ClassMetrics, MetricsSummary

TRUE_NAMES = st.sampled_from(["benign", "dos", "probe"])
PREDICTED_NAMES = st.sampled_from(["benign", "dos", "unknown"])
ROWS = st.lists(st.tuples(TRUE_NAMES, PREDICTED_NAMES, st.integers(1, 5)), min_size=1, max_size=40)


def test_metrics_match_manual_calculation():
    truth = ["benign"] * 4 + ["dos"] * 3 + ["probe"]
    summary = compute_metrics(truth, ["benign"] * 3 + ["dos"] * 3 + ["benign", "unknown"])
    assert summary.accuracy == 5 / 8
    assert summary.binary_accuracy == 6 / 8
    assert summary.detection_rate == 3 / 4
    assert summary.false_alarms_per_10000 == 2500
    assert summary.macro_f1 == pytest.approx((3 / 4 + 2 / 3 + 0) / 3)
    assert summary.per_class["probe"] == ClassMetrics(
        flow_count=1, predicted_count=0, precision=None, recall=0, f1=0, alert_rate=1
    )
    assert msgspec.to_builtins(summary.confusion) == {
        "classes": ["benign", "dos", "probe", "unknown"],
        "counts": [[3, 1, 0, 0], [1, 2, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]],
    }


@pytest.mark.filterwarnings("ignore:A single label")
@given(ROWS)
def test_agrees_with_scikit_learn(rows):
    truth, predicted, weights = zip(*rows, strict=True)
    summary = compute_metrics(truth, predicted, weights)
    shared = {"y_true": truth, "y_pred": predicted, "sample_weight": weights}
    assert summary.accuracy == pytest.approx(reference.accuracy_score(**shared))
    assert summary.macro_f1 == pytest.approx(
        reference.f1_score(**shared, labels=sorted(set(truth)), average="macro")
    )
    assert (summary.mcc or 0) == pytest.approx(reference.matthews_corrcoef(**shared))


@given(ROWS, st.integers(0, 40))
def test_metrics_are_invariant_to_batching_and_weighting(rows, split_index):
    truth, predicted, weights = zip(*rows, strict=True)
    copies = np.repeat(truth, weights), np.repeat(predicted, weights)
    streamed = (
        ConfusionMatrix()
        .add(copies[0][:split_index], copies[1][:split_index])
        .add(copies[0][split_index:], copies[1][split_index:])
    )
    assert streamed.compute_summary() == compute_metrics(truth, predicted, weights)


@pytest.mark.parametrize(
    ("labels", "undefined"),
    [([], "accuracy"), (["benign"], "detection_rate"), (["dos"], "false_alarm_rate"), (["dos"], "mcc")],
)
def test_undefined_metrics_are_none_and_printable(labels, undefined):
    summary = compute_metrics(labels, labels)
    assert getattr(summary, undefined) is None
    assert (
        msgspec.json.decode(json.dumps(msgspec.to_builtins(summary), allow_nan=False), type=MetricsSummary)
        == summary
    )
    assert "Detection rate" in format_summary(summary)


def test_billions_of_flows_do_not_overflow():
    summary = compute_metrics(
        ["benign", "dos", "dos"], ["benign", "dos", "benign"], [8 * 10**9, 10**9, 10**9]
    )
    assert summary.mcc == pytest.approx(2 / 3)


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (3, 10), (10, 10), (7, 100_000)])
def test_intervals_agree_with_statsmodels(successes, trials):
    expected = proportion_confint(successes, trials, method="wilson")
    assert compute_wilson_interval(successes, trials) == pytest.approx(expected)


def test_rounding_never_hides_an_error():
    assert [format_percent(value) for value in (0, 1e-6, 0.999999, 1)] == [
        "0.00%",
        "<0.01%",
        ">99.99%",
        "100.00%",
    ]


def test_roc_from_a_histogram_matches_the_exact_one():
    random = np.random.default_rng(0)
    attack = random.random(20_000) < 0.2
    scores = np.clip(random.normal(0.3 + 0.3 * attack, 0.2), 0, 1)
    roc = ScoreHistogram().add(attack[:500], scores[:500]).add(attack[500:], scores[500:]).compute_roc()
    assert roc.auc == pytest.approx(reference.roc_auc_score(attack, scores), abs=1e-4)
    assert np.trapezoid(roc.detection_rate, roc.false_alarm_rate) == pytest.approx(roc.auc, abs=1e-3)
    assert len(roc.detection_rate) < 250
    assert ScoreHistogram().add([True], [0.9]).compute_roc() is None


def test_histogram_resolves_sixth_decimal():
    assert ScoreHistogram().add([False, True], [0.999998, 0.999999]).compute_roc().auc == 1
    assert ScoreHistogram().add([False, True], [0, 0.000001]).compute_roc().auc == 1


def test_control_characters_in_class_names_are_escaped():
    summary = compute_metrics(["\x1b[2Jdos"], ["benign"])
    assert "\x1b" not in format_summary(summary) + format_confusion_matrix(summary)


@pytest.mark.parametrize("flood_size", [1, 300, 50_000])
def test_the_duplicate_sketch_estimates_the_sum_of_squared_counts(flood_size):
    counts = np.r_[flood_size, np.ones(100_000, int)]
    keys = np.repeat(np.random.default_rng(0).bit_generator.random_raw(len(counts)), counts)
    sketch = DuplicateSketch()
    sketch.add(np.ones(len(keys), bool), keys)
    benign_pairs, attack_pairs = sketch.estimate_pair_counts()
    assert benign_pairs == 0
    assert attack_pairs + len(keys) == pytest.approx(counts @ counts, rel=0.02)
