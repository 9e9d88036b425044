"""`flowsift models diff` on invented flows."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowsift.connections.writers import write_csv
from flowsift.models.store import ModelStore
from tests.helpers.canonical_flows import UNANSWERED, build_flow_table, make_browsing_flows, make_flow
from tests.helpers.model_store import replace_manifest

SCANNER, SCAN_COUNT = "10.0.0.66", 3724


def write_labels(path, **flows_by_label):
    rows = (f"{flow['flow_id']},{label}\n" for label, flows in flows_by_label.items() for flow in flows)
    path.write_text("uid,label\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def retrained(cli, tmp_path_factory):
    """Two versions. The second also has three false positives that differ from the scan only in address."""
    directory = tmp_path_factory.mktemp("diff")
    scan = [
        make_flow(index, SCANNER, f"10.1.{index // 250}.{index % 250}", 23, **UNANSWERED)
        for index in range(SCAN_COUNT)
    ]
    false_positives = [make_flow(index, "10.0.0.9", "10.0.0.1", 23, **UNANSWERED) for index in range(3)]
    guessing = [make_flow(index, "10.0.0.7", "10.0.0.2", 22, src_bytes=90_000 + index) for index in range(20)]
    browsing, log = make_browsing_flows(count=100), directory / "flows.csv"
    with log.open("wb") as file:
        write_csv([build_flow_table(scan + false_positives + guessing + browsing)], file)
    first = write_labels(directory / "first.csv", scan=scan[:1], guessing=guessing, benign=browsing[:30])
    second = write_labels(directory / "second.csv", benign=false_positives)
    for labels in (["--labels", first], ["--labels", first, "--labels", second]):
        result = cli("train", log, *labels, "--name", "diffed")
        assert result.exit_code == 0, result.output
    return log, first, second


def test_scan_flows_that_three_false_positives_turn_benign_are_shown(cli, retrained):
    log, first, second = retrained
    result = cli("models", "diff", "diffed", "diffed:latest", log, "--labels", first, "--labels", second)
    sections = result.stdout.split("\n\n")
    assert sections[1].startswith("Known attacks lost: 1 flow\n  1  scan -> benign, labelled scan"), sections
    assert sections[2].startswith("Unlabelled, and no longer alerting: 3,723 flows")
    assert f"from  {SCANNER} (3,723)" in sections[2]
    assert "False alarms removed: 3 flows" in result.stdout


def test_an_incident_list_makes_the_whole_scan_a_lost_attack(cli, retrained, tmp_path):
    (incidents := tmp_path / "incidents.csv").write_text(f"source,label\n{SCANNER},scan\n")
    result = cli("models", "diff", "diffed", "diffed:latest", retrained[0], "--labels", incidents, "--json")
    diff = json.loads(result.stdout)
    assert (
        diff["counts"]["lost_attacks"]
        == diff["known_attack_count"]
        == diff["missed_attack_count"]
        == SCAN_COUNT
    )
    assert diff["regressions"][0] == "it loses 3,724 of the known attacks"
    assert diff["groups"][0]["sources"] == {"distinct_count": 1, "top": [[SCANNER, SCAN_COUNT]]}
    assert diff["groups"][0]["destinations"]["distinct_count"] == SCAN_COUNT


@pytest.mark.parametrize("version_order", [(0, 1), (1, 0)])
def test_diff_and_promotion_apply_the_same_gate(cli, retrained, tmp_path, version_order):
    scan = [make_flow(9000 + index, "10.0.5.5", f"10.2.0.{index}", 23, **UNANSWERED) for index in range(1, 9)]
    table = build_flow_table(scan + make_browsing_flows("10.0.6.6", 20))
    labels = pa.array(["scan"] * len(scan) + ["benign"] * (len(table) - len(scan)))
    pq.write_table(table.append_column("label", labels), log := tmp_path / "unseen.parquet")
    store, name = ModelStore(), f"gated-{version_order[0]}"
    versions = store.list_versions("diffed")
    bundles = [versions[index].read_bundle() for index in version_order]
    bundles = [replace_manifest(bundle, training_sketch=None) for bundle in bundles]
    before, after = (store.save_model(name, bundle) for bundle in bundles)
    regressions = json.loads(cli("models", "diff", before, after, log, "--json").stdout)["regressions"]
    promotion = cli("models", "promote", after, "--compare", log)
    assert promotion.exit_code == bool(regressions) == version_order[1], promotion.output
    if regressions:
        assert f"is rejected: {'; '.join(regressions[1:])}." in promotion.stderr


def test_more_false_alarms_are_a_regression_without_known_attacks(cli, retrained):
    log, _, benign_labels = retrained
    output = cli("models", "diff", "diffed:latest", "diffed", log, "--labels", benign_labels).stdout
    assert "its false alarms rise to 100.00%" in output.partition("Regressions: ")[2]


def test_a_model_does_not_differ_from_itself(cli, retrained):
    output = cli("models", "diff", "diffed", "diffed", retrained[0]).stdout
    assert "on 3,847 flows" in output
    assert "Known attacks lost: not measured" in output
    assert "No verdict changes." in output


def test_native_and_canonical_verdicts_are_matched_by_row(
    cli, zeek_log, zeek_model, canonical_model, tmp_path
):
    def read_alerts(model):
        lines = cli("score", zeek_log, "--model", model).stdout.splitlines()
        return [json.loads(line)["attack"] for line in lines]

    diff = json.loads(cli("models", "diff", zeek_model, canonical_model, zeek_log, "--json").stdout)
    pairs = list(zip(read_alerts(zeek_model), read_alerts(canonical_model), strict=True))
    counts = diff["counts"]
    assert diff["row_count"] == len(pairs) == 2000
    assert counts["lost_attacks"] + counts["fixed_false_alarms"] == pairs.count((True, False))
    assert counts["found_attacks"] + counts["new_false_alarms"] == pairs.count((False, True))


def test_missing_input_is_rejected(cli, retrained, zeek_model, tmp_path):
    absent = tmp_path / "absent.db"
    for arguments, message in (
        (["diffed", "diffed"], "Missing argument FILE"),
        (["diffed", "diffed", "--database", absent], "does not exist"),
        ([zeek_model, "diffed", "--database", absent], "compare it on log files"),
    ):
        result = cli("models", "diff", *arguments)
        assert result.exit_code and message in result.stderr
    assert not absent.exists()
