import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.evaluation.metrics import compute_metrics
from flowsift.evaluation.promotion import list_regressions
from flowsift.evaluation.results import Evaluation
from flowsift.models.store import PROMOTIONS_FILE, ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_json_lines, write_file
from tests.helpers.model_store import replace_manifest


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


@pytest.fixture(scope="module")
def silent_bundle(bundle):
    return replace_manifest(bundle, threshold=2.0)


@pytest.fixture(autouse=True)
def _isolated_model_store(bundle, empty_store):
    pass


@pytest.fixture
def unseen_log(tmp_path):
    return write_file(tmp_path, format_json_lines(simulate_zeek_flows(300, seed=7)), "unseen.json")


@pytest.mark.parametrize("already_promoted", [False, True])
def test_comparison_rejects_worse_candidate(cli, bundle, silent_bundle, unseen_log, already_promoted):
    current = ModelStore().save_model("ids", bundle)
    if already_promoted:
        ModelStore().promote_model(current)
    ModelStore().save_model("ids", silent_bundle)
    result = cli("models", "promote", "ids", "--compare", unseen_log)
    assert result.exit_code == 1 and "its alert MCC is 0.000" in result.stderr
    assert ModelStore().resolve_model("ids").tag == current

    equal = ModelStore().save_model("ids", bundle)
    assert cli("models", "promote", "ids", "--compare", unseen_log, unseen_log).exit_code == 0
    assert ModelStore().resolve_model("ids").tag == equal
    assert ModelStore().roll_back_promotion("ids").tag == current


def test_gate_promotes_a_first_version_and_then_a_better_one(cli, bundle, silent_bundle, unseen_log):
    for each in (silent_bundle, bundle):
        tag = ModelStore().save_model("ids", each)
        assert cli("models", "promote", "ids", "--compare", unseen_log).exit_code == 0
        assert f"ids:{ModelStore().get_promoted_version('ids')}" == tag


@pytest.mark.parametrize("message", ["trained on", "both benign", "no such file", "pipe", "no flow has a"])
def test_invalid_comparison_does_not_promote(cli, bundle, zeek_log, tmp_path, message):
    flows = simulate_zeek_flows(100, seed=7)
    path = {
        "trained on": zeek_log.parent,
        "both benign": write_file(
            tmp_path, format_json_lines([f for f in flows if f["label"].lower() == "benign"]), "a.json"
        ),
        "no such file": tmp_path / "missing",
        "pipe": "-",
        "no flow has a": write_file(
            tmp_path, format_json_lines([{**flow, "label": ""} for flow in flows]), "b.json"
        ),
    }[message]
    current, _ = (ModelStore().save_model("ids", bundle) for _ in range(2))
    result = cli("models", "promote", "ids", "--compare", path)
    assert result.exit_code == 1 and message in result.stderr
    assert ModelStore().resolve_model("ids").tag == current


@pytest.mark.parametrize("has_record", [False, True])
@pytest.mark.parametrize("failure", ["missing files", "worse candidate"])
def test_failed_promotion_changes_no_file(
    cli, bundle, silent_bundle, unseen_log, empty_store, has_record, failure
):
    def read_files():
        return {path: path.read_bytes() for path in empty_store.rglob("*") if path.is_file()}

    tags = [ModelStore().save_model("ids", each) for each in (bundle, bundle, silent_bundle)]
    if not has_record:
        (empty_store / "models/ids" / PROMOTIONS_FILE).unlink()
    before = read_files()
    path = unseen_log.with_name("missing") if failure == "missing files" else unseen_log
    assert cli("models", "promote", "ids", "--compare", path).exit_code == 1
    assert read_files() == before
    assert ModelStore().resolve_model("ids").tag == tags[0 if has_record else 2]


def test_gate_fails_when_most_rows_are_rejected(cli, bundle, tmp_path):
    flows = simulate_zeek_flows(300, seed=7)
    path = write_file(
        tmp_path, format_json_lines(flows[:100] + [f | {"orig_pkts": "x"} for f in flows[100:]]), "a.json"
    )
    ModelStore().save_model("ids", bundle)
    assert "rejects 200 rows" in cli("models", "promote", "ids", "--compare", path).stderr
    assert ModelStore().get_promoted_version("ids") is None


def build_evaluation(false_negatives=10, false_positives=10, misclassified=0, **fields):
    """An evaluation on 1,000 benign flows, 1,000 of class a and 100 of class b."""
    truth, predicted = ["benign", "benign", "a", "a", "b", "b"], ["benign", "a", "a", "benign", "b", "a"]
    counts = [
        1000 - false_positives,
        false_positives,
        1000 - false_negatives,
        false_negatives,
        100 - misclassified,
        misclassified,
    ]
    defaults = dict.fromkeys(Evaluation.__struct_fields__) | {"compared_as": "family", "rejected_count": 0}
    return Evaluation(**defaults | msgspec.structs.asdict(compute_metrics(truth, predicted, counts)) | fields)


@given(st.integers(0, 400), st.integers(0, 400), st.integers(0, 50), st.integers(0, 50))
def test_only_additional_errors_are_regressions(
    false_negatives, false_positives, extra_false_negatives, extra_false_positives
):
    better, worse = (
        build_evaluation(false_negatives, false_positives),
        build_evaluation(false_negatives + extra_false_negatives, false_positives + extra_false_positives),
    )
    assert bool(list_regressions(better, worse, None)) == bool(extra_false_negatives or extra_false_positives)
    assert not list_regressions(worse, better, 0.001)


def test_other_metric_regressions_are_detected():
    assert "macro-F1" in list_regressions(build_evaluation(), build_evaluation(misclassified=50), None)[0]
    assert not list_regressions(
        build_evaluation(compared_as="binary"), build_evaluation(misclassified=50), None
    )
    assert "rejects" in list_regressions(build_evaluation(), build_evaluation(rejected_count=1), None)[0]
    assert not list_regressions(build_evaluation(300, 5), build_evaluation(0, 50), None)
    assert "budget" in list_regressions(build_evaluation(300, 5), build_evaluation(0, 50), 0.01)[0]
