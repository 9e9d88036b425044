"""Canonical models, from training to verdicts, on every kind of source."""

import json
import random
from collections import Counter, defaultdict
from datetime import datetime

import pyarrow as pa
import pytest

import flowsift
from flowsift.connections import converted_partitions
from tests.helpers.environment import find_executable
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    make_eve_event,
    make_records,
    write_file,
)
from tests.helpers.one_directional_flows import (
    list_aws_records,
    make_connections,
    to_argus_record,
    to_aws_records,
    to_nfdump_records,
)
from tests.helpers.queue_files import fill_queue, read_queue

FLOWS = make_connections()
CLASS_COUNTS = Counter(flow["label"] for flow in FLOWS)


@pytest.fixture
def train(cli):
    def train_model(*arguments, name="portable-scratch"):
        result = cli("train", *arguments, "--method", "drx", "--name", name, "--promote")
        assert result.exit_code == 0, result.output
        return flowsift.load(name), result.output

    return train_model


@pytest.fixture
def score(cli, canonical_model):
    def score_files(*arguments, model=canonical_model, exit_code=0):
        result = cli("score", *arguments, "--model", model)
        assert result.exit_code == exit_code, result.output
        return list(map(json.loads, result.stdout.splitlines()))

    return score_files


@pytest.fixture
def zeek_file(tmp_path):
    return write_file(tmp_path, format_json_lines(FLOWS), "conn.json")


@pytest.fixture
def aws_file(tmp_path):
    return write_file(tmp_path, format_csv(list_aws_records(FLOWS), delimiter=" "), "vpc.log")


def select_values(verdicts, *names):
    return [tuple(verdict.get(name) for name in names or ("label", "score")) for verdict in verdicts]


def omit_keys(records, *names):
    return [{key: value for key, value in record.items() if key not in names} for record in records]


def test_default_features_are_native_only_for_one_native_source(train, tmp_path, zeek_file, aws_file):
    eve_file = write_file(tmp_path, format_json_lines(map(make_eve_event, FLOWS)), "eve.json")
    for arguments, expected in [
        ([zeek_file], ("zeek", 1)),
        ([aws_file], ("canonical", 2)),
        ([zeek_file, eve_file], ("canonical", 2)),
        ([zeek_file, "--unlabeled", aws_file], ("canonical", 2)),
    ]:
        manifest = train(*arguments)[0].manifest
        assert (manifest.layout.name, manifest.format) == expected
    assert manifest.provenance.flow_count == 2 * len(FLOWS)


def test_label_column_of_unlabelled_files_is_not_read(train, zeek_file, aws_file):
    _, output = train(zeek_file, "--unlabeled", aws_file)
    assert all(f"{name} ({count})" in output for name, count in CLASS_COUNTS.items())


def test_native_features_of_a_flat_source_are_its_own_columns(cli, aws_file):
    assert (
        cli("train", aws_file, "--features", "native", "--method", "entropy-dt", "--name", "flat").exit_code
        == 0
    )
    manifest = flowsift.load("flat").manifest
    assert (manifest.format, manifest.layout.name) == (1, "table")


def test_source_without_addresses_has_no_canonical_features(cli, tmp_path):
    kdd_file = write_file(tmp_path, format_csv(make_records("kdd")))
    result = cli("train", kdd_file, "--features", "canonical", "--name", "unused")
    assert result.exit_code == 1
    assert "no canonical form" in result.output


@pytest.mark.parametrize("max_buffered_rows", [50, 250_000])
def test_paired_records_get_their_connections_verdicts(
    score, monkeypatch, tmp_path, zeek_file, max_buffered_rows
):
    monkeypatch.setattr(converted_partitions, "MAX_BUFFERED_ROWS", max_buffered_rows)
    records = list(map(to_aws_records, FLOWS))
    requests = write_file(tmp_path, format_csv([each[0] for each in records]), "requests.csv")
    replies = write_file(tmp_path, format_csv([each[1] for each in records if each[1:]]), "replies.csv")
    names = ("label", "score", "start_time", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "row")
    verdicts = score(requests, replies)
    assert select_values(verdicts, *names) == select_values(score(zeek_file), *names)
    assert {verdict["file"] for verdict in verdicts} == {str(requests)}
    assert {verdict["attack"] for verdict in verdicts} == {False, True}


def test_rejected_and_skipped_records_keep_their_row_numbers(cli, canonical_model, tmp_path):
    records = list_aws_records(FLOWS[:10])
    records[4:4] = [records[0] | {"bytes": "many"}, dict.fromkeys(records[0], "-") | {"log-status": "NODATA"}]
    result = cli("score", write_file(tmp_path, format_csv(records)), "--model", canonical_model)
    by_row = {verdict["row"]: verdict for verdict in map(json.loads, result.stdout.splitlines())}
    assert (result.exit_code, len(by_row)) == (1, 12)
    assert "bytes is not a number" in by_row[5]["error"]
    assert "NODATA" in by_row[6]["skipped"]
    assert "row 5 (line 6): bytes" in result.stderr
    assert "10 flows" in result.stderr
    assert "1 rows rejected, 1 other" in result.stderr


def test_syn_retransmissions_do_not_change_the_verdict(canonical_model):
    attempt = next(flow for flow in FLOWS if flow["conn_state"] == "S0")
    flows = [attempt | {"orig_pkts": n, "orig_ip_bytes": 60 * n, "duration": n - 1} for n in (1, 3, 7, 500)]
    detector = flowsift.load(canonical_model)
    matrix = detector.score_batch(detector.reader.read_records(flows)).matrix
    assert matrix[0].tolist() == matrix[1].tolist() == matrix[2].tolist() != matrix[3].tolist()


def test_missing_field_error_names_the_remedy(train, score, tmp_path, zeek_file):
    path = write_file(tmp_path, format_csv(omit_keys(list_aws_records(FLOWS), "bytes")), "no-bytes.csv")
    assert {verdict["error"] for verdict in score(path, exit_code=1)} == {
        "src_bytes is missing, and the model uses it; add it, or train a model with --ignore src_bytes"
    }
    train(zeek_file, "--features", "canonical", "--ignore", "src_bytes", "--ignore", "dst_bytes")
    assert select_values(score(path, model="portable-scratch")) == select_values(
        score(zeek_file, model="portable-scratch")
    )
    detector, _ = train(path)
    assert not [name for name in detector.encoder.names if "byte" in name]
    assert len(score(path, model="portable-scratch")) == len(FLOWS)


@pytest.mark.parametrize("to_records", [to_nfdump_records, lambda flow: [to_argus_record(flow)]])
def test_label_column_survives_pairing(cli, train, tmp_path, to_records):
    # The attack label is on the last record of its connection only.
    records = [
        record if record is connection[-1] else record | {"label": "benign"}
        for connection in map(to_records, FLOWS)
        for record in connection
    ]
    random.Random(0).shuffle(records)
    path = write_file(tmp_path, format_csv(records))
    _, output = train(path)
    assert all(f"{name} ({count})" in output for name, count in CLASS_COUNTS.items())
    result = cli("evaluate", path, "--model", "portable-scratch", "--json")
    per_class = json.loads(result.stdout)["per_class"]
    assert {name: per_class[name]["flows"] for name in CLASS_COUNTS} == CLASS_COUNTS


def test_promotion_compares_on_another_source(cli, train, tmp_path, zeek_file, aws_file):
    train(zeek_file, "--features", "canonical", name="portable-compared")
    cli("train", zeek_file, "--features", "canonical", "--method", "drx", "--name", "portable-compared")
    result = cli("models", "promote", "portable-compared", "--compare", aws_file)
    assert "was trained on flows in" in result.output  # the same connections, from another sensor
    unseen_file = write_file(tmp_path, format_csv(list_aws_records(make_connections(seed=1))))
    result = cli("models", "promote", "portable-compared", "--compare", unseen_file)
    assert result.exit_code == 0, result.output
    assert flowsift.load("portable-compared").tag == flowsift.load("portable-compared:latest").tag


def test_alerts_name_the_initiators(score, aws_file):
    attackers = {verdict["src_ip"] for verdict in score(aws_file) if verdict["attack"]}
    assert {alert["source"]["ip"] for alert in score(aws_file, "--alerts", "ecs")} == attackers != set()


@pytest.mark.parametrize("source", ["zeek", "aws"])
def test_queue_labels_train_a_canonical_model(cli, train, tmp_path, source):
    records = FLOWS if source == "zeek" else list_aws_records(FLOWS)
    path, queue_path = (
        write_file(tmp_path, format_json_lines(omit_keys(records, "label"))),
        tmp_path / "q.csv",
    )
    result = cli("suggest", path, "--count", 40, "--output", queue_path)
    assert result.exit_code == 0, result.output
    for row in read_queue(queue_path):
        record = records[int(row["row"]) - 1]
        assert row["source"] == record.get("srcaddr", record.get("id.orig_h"))
    answers = fill_queue(queue_path, [record["label"] for record in records])
    detector, output = train(path, "--labels", queue_path, "--features", "canonical")
    assert detector.manifest.provenance.flow_count == len(FLOWS)
    assert all(
        f"{name} ({count})" in output for name, count in Counter(row["label"] for row in answers).items()
    )


def test_python_scores_each_source_in_record_order(canonical_model, score, zeek_file):
    detector, expected = flowsift.load(canonical_model), select_values(score(zeek_file))
    assert select_values(detector.score(FLOWS)) == expected
    assert select_values(detector.score(flowsift.read_flows(zeek_file))) == expected
    answered = [(flow, verdict) for flow, verdict in zip(FLOWS, expected, strict=True) if flow["resp_pkts"]]
    records = list_aws_records(flow for flow, _ in answered)
    for flows in (records, pa.Table.from_pylist(records)):
        assert select_values(detector.score(flows)) == [verdict for _, verdict in answered for _ in range(2)]


@pytest.mark.parametrize("direction", [0, -1])
def test_one_direction_is_never_benign(canonical_model, direction):
    verdicts = flowsift.load(canonical_model).score([to_aws_records(flow)[direction] for flow in FLOWS])
    assert {verdict.get("attack") for verdict in verdicts} == {None, True}
    assert all("lacks one direction" in verdict["error"] for verdict in verdicts if "attack" not in verdict)


@pytest.mark.parametrize("log", ["zeek/iot23_capture-34-1", "captures/iot23-42-1"])
def test_verdicts_on_a_capture_agree_with_those_on_its_zeek_log(cli, score, data, log):
    find_executable("nfpcapd")
    arguments = ("--features", "canonical", "--name", "portable-iot", "--promote")
    assert cli("train", data / f"{log}.conn.log.labeled.gz", *arguments).exit_code == 0
    zeek_verdicts, capture_verdicts = (
        score(data / f"captures/iot23-42-1.{suffix}.gz", model="portable-iot")
        for suffix in ("conn.log.labeled", "snaplen-128.pcap")
    )

    def get_key(verdict):
        return verdict["protocol"], frozenset(
            (verdict[f"{side}_ip"], verdict.get(f"{side}_port")) for side in ("src", "dst")
        )

    def get_seconds(verdict):
        return datetime.fromisoformat(verdict["start_time"]).timestamp()

    by_key, label_pairs = defaultdict(list), []
    for verdict in zeek_verdicts:
        by_key[get_key(verdict)].append((get_seconds(verdict), verdict["label"]))
    for verdict in capture_verdicts:
        offsets = [
            (abs(seconds - get_seconds(verdict)), label) for seconds, label in by_key[get_key(verdict)]
        ]
        if offsets and min(offsets)[0] <= 1:
            label_pairs.append((min(offsets)[1], verdict["label"]))
    assert len(label_pairs) >= 0.99 * len(capture_verdicts)
    # A model that calls everything benign would agree trivially, so alerts must also agree by themselves.
    for pairs in (label_pairs, [pair for pair in label_pairs if pair != ("benign", "benign")]):
        assert sum(first == second for first, second in pairs) / len(pairs) >= 0.97
