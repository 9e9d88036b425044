"""The training commands on files of findings."""

import csv
import json

import pytest

import flowsift
from flowsift.analysis.reranking import rerank_findings
from flowsift.reports.finding_files import FINDING_ENCODERS
from tests.helpers.findings import AGENT_HOSTS, AGENT_PORT, detect_network_findings, index_by_host

TRAIN_OPTIONS = ("--method", "entropy-dt", "--name", "ranking")


@pytest.fixture(scope="module")
def findings():
    return detect_network_findings()


@pytest.fixture
def run_command(cli, empty_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, exit_code=0, **options):
        result = cli(*arguments, **options)
        assert result.exit_code == exit_code, result.output
        return result

    return run


def write_findings(path, findings):
    path.write_bytes(FINDING_ENCODERS[path.suffix[1:]](findings))
    return path


def add_labels(findings):
    ports = findings["dst_port"].to_pylist()
    return findings.append_column("label", [["benign" if port == AGENT_PORT else "attack" for port in ports]])


@pytest.mark.parametrize("suffix", FINDING_ENCODERS)
def test_queue_labels_apply_after_findings_have_grown(run_command, findings, tmp_path, suffix):
    queue = tmp_path / "queue.csv"
    run_command(
        "suggest", write_findings(tmp_path / "first.jsonl", findings), "--count", 4, "--output", queue
    )
    rows = list(csv.DictReader(queue.read_text().splitlines()))
    findings_by_id = {row["id"]: row for row in findings.to_pylist()}
    for row in rows:
        finding = findings_by_id[row["uid"]]
        assert row["summary"] == finding["summary"].replace(";", ",")
        assert all(entry["reason"] in row["explanation"] for entry in finding["evidence"]["reasons"])
    with queue.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": "benign"} for row in rows)
    grown = write_findings(tmp_path / f"grown.{suffix}", detect_network_findings(contact_count=500))
    run_command("train", grown, "--labels", queue, *TRAIN_OPTIONS)
    manifest = flowsift.load("ranking").manifest
    assert manifest.provenance.label_counts == {"benign": 4, "attack": 0}
    assert manifest.format == 2
    assert {"id", "src_ip", "dst_ip", "first_seen", "last_seen", "score"}.isdisjoint(manifest.encoder.names)
    assert "model-labelled" in run_command("models", "show", "ranking").stdout


def test_label_file_may_list_ids(run_command, findings, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(f"id,label\n{index_by_host(findings)[AGENT_HOSTS[0]]['id']},false positive\n")
    run_command(
        "train", write_findings(tmp_path / "findings.csv", findings), "--labels", labels, *TRAIN_OPTIONS
    )
    assert flowsift.load("ranking").manifest.provenance.label_counts == {"benign": 1, "attack": 0}


@pytest.mark.parametrize("suffix", FINDING_ENCODERS)
def test_evaluation_measures_the_reranked_scores(run_command, findings, tmp_path, suffix):
    labelled = add_labels(findings)
    training = write_findings(
        tmp_path / f"training.{suffix}", labelled.take(list(range(0, len(findings), 3)))
    )
    run_command("train", training, *TRAIN_OPTIONS)
    path = write_findings(tmp_path / f"all.{suffix}", labelled)
    assert json.loads(run_command("evaluate", path, "--model", "ranking", "--json").stdout)["accuracy"] == 1
    detector = flowsift.load("ranking")
    scores = dict(zip(findings["id"].to_pylist(), detector.score(findings), strict=True))
    for row in rerank_findings(findings, detector).to_pylist():
        assert row["score"] == pytest.approx(scores[row["id"]]["score"], abs=0.01)


def test_label_prompt_shows_the_summary_and_reasons(run_command, findings, tmp_path):
    path = write_findings(tmp_path / "findings.jsonl", findings[:1])
    text = " ".join(run_command("label", path, input="b").stderr.split())
    (finding,) = findings[:1].to_pylist()
    assert finding["summary"].replace(";", ",") in text
    assert finding["evidence"]["explanation"] in text
    assert "1 benign" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--ignore", "builtin_score"), "needs it"), (("--max-false-alarms", 0.1), "fixed severity thresholds")],
)
def test_options_that_cannot_apply_are_rejected(run_command, findings, tmp_path, options, message):
    path = write_findings(tmp_path / "findings.csv", add_labels(findings))
    assert message in run_command("train", path, *TRAIN_OPTIONS, *options, exit_code=1).stderr


def test_findings_beside_logs_are_not_read_as_flows(run_command, findings, zeek_log, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    zeek_log.copy_into(logs)
    path = write_findings(logs / "alerts.jsonl", findings)
    run_command("train", logs, *TRAIN_OPTIONS)
    assert flowsift.load("ranking").layout.name == "zeek"
    run_command("score", logs, "--model", "ranking", "--output", tmp_path / "verdicts.jsonl")
    assert len(flowsift.read_flows(logs)) == len(flowsift.read_flows(zeek_log))
    assert "it holds findings, not flows" in run_command("detect", path, exit_code=1).stderr
