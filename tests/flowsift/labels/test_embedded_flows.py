"""Labels outlive their logs."""

import csv
import json
import re

import pytest

from flowsift.labels.flow_data import decode_flow_data
from flowsift.labels.label_set import read_labels
from flowsift.labels.queue_editor import QueueEditor, QueueItem
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, make_records, write_file
from tests.helpers.queue_files import read_queue, write_answered_queue
from training.pipeline.data import load_training_data
from training.pipeline.request import TrainingRequest

FLOWS = simulate_zeek_flows(400)
UNLABELLED_FLOWS = [{name: value for name, value in flow.items() if "label" not in name} for flow in FLOWS]
LABELS = ["benign" if flow["label"].lower() == "benign" else "attack" for flow in FLOWS]
ALTERNATING_LABELS = ["benign", "attack"] * 200


def load_labelled_rows(logs, *queues, features=None):
    request = TrainingRequest(
        files=list(map(str, logs)), label_files=list(map(str, queues)), model_names={}, features=features
    )
    rows = load_training_data(request).dataset.rows
    rows = rows.take(rows.labelled)
    times = map(str, rows.times.round(3))
    return sorted(
        zip(rows.row_hashes.tolist(), rows.labels, rows.label_sources, rows.counts, times, strict=True)
    )


@pytest.fixture(scope="module")
def old_log(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("logs"), format_json_lines(UNLABELLED_FLOWS[:300]))


@pytest.fixture(scope="module")
def new_log(tmp_path_factory):
    return write_file(tmp_path_factory.mktemp("logs"), format_json_lines(UNLABELLED_FLOWS[300:]))


@pytest.fixture(scope="module")
def queue(cli, old_log):
    return write_answered_queue(cli, old_log, old_log.with_name("queue.csv"), LABELS, "--count", 30)


@pytest.mark.parametrize("layout", ["suricata", "kdd", "unsw-nb15", "wustl-ehms", "cicflowmeter"])
def test_queue_alone_gives_the_rows_of_its_log(cli, tmp_path, layout):
    records = [
        {name: value for name, value in record.items() if not re.search("label|attack", name, re.I)}
        for record in make_records(layout)
    ]
    log = write_file(tmp_path, format_csv(records))
    queue = write_answered_queue(cli, log, tmp_path / "queue.csv", ALTERNATING_LABELS, "--count", 15)
    assert load_labelled_rows([], queue) == load_labelled_rows([log], queue)


@pytest.mark.parametrize("features", ["native", "canonical"])
def test_each_answer_counts_once_with_any_logs(queue, old_log, new_log, features):
    expected = load_labelled_rows([old_log], queue, features=features)
    assert sum(row[3] for row in expected) == 30
    for logs in ([], [new_log], [old_log, new_log]):
        assert load_labelled_rows(logs, queue, features=features) == expected


def test_canonical_queue_joins_the_logs_of_another_source(cli, tmp_path, old_log, new_log):
    log = tmp_path / "flows.csv"
    assert cli("convert", old_log, "--output", log).exit_code == 0
    queue = write_answered_queue(cli, log, tmp_path / "queue.csv", ALTERNATING_LABELS, "--count", 15)
    expected = load_labelled_rows([log], queue)
    assert sum(row[3] for row in expected) == 15
    assert load_labelled_rows([], queue) == expected
    assert load_labelled_rows([new_log], queue, features="canonical") == expected


def test_queue_from_mixed_sources_also_trains_native_features(cli, tmp_path, old_log):
    logs = tmp_path / "logs"
    logs.mkdir()
    write_file(logs, old_log.read_text(), "conn.json")
    write_file(logs, format_json_lines(make_records("suricata", 1)), "eve.json")
    queue = write_answered_queue(cli, logs, tmp_path / "queue.csv", LABELS, "--count", 20)
    queue.write_text(format_csv([row for row in read_queue(queue) if row["file"].endswith("conn.json")]))
    assert load_labelled_rows([], queue) == load_labelled_rows([old_log], queue)


def test_generic_table_is_embedded_without_its_personal_identifiers(cli, tmp_path):
    records = [
        {
            "patient_id": f"p{n}",
            "src_ip": "10.0.0.1",
            "size": n % 13 * 1.5,
            "kind": f"=K;{n % 3}",
            "gap": n % 7,
        }
        for n in range(120)
    ]
    old, new = (write_file(tmp_path, format_csv(records[n : n + 60]), str(n)) for n in (0, 60))
    queue = write_answered_queue(cli, old, tmp_path / "queue.csv", ALTERNATING_LABELS, "--count", 15)
    assert set(decode_flow_data(read_queue(queue)[0]["flow_data"]).values) == {
        "src_ip",
        "size",
        "kind",
        "gap",
    }
    assert (
        load_labelled_rows([], queue) == load_labelled_rows([new], queue) == load_labelled_rows([old], queue)
    )


def test_generic_queue_joins_other_sources_with_canonical_features(cli, tmp_path, new_log):
    names = {
        "ts": "time",
        "id.orig_h": "src_ip",
        "id.resp_h": "dst_ip",
        "id.resp_p": "dst_port",
        "proto": "protocol",
    }
    names |= {"orig_pkts": "src_packets", "resp_pkts": "dst_packets", "duration": "duration"}
    names |= {"orig_ip_bytes": "bytes_sent", "resp_ip_bytes": "bytes_received"}
    log = write_file(
        tmp_path, format_csv([{new: flow[old] for old, new in names.items()} for flow in FLOWS[:99]])
    )
    queue = write_answered_queue(cli, log, tmp_path / "queue.csv", LABELS, "--count", 15)
    expected = load_labelled_rows([log], queue, features="canonical")
    assert sum(row[3] for row in expected) == 15
    for logs in ([], [new_log]):
        assert load_labelled_rows(logs, queue, features="canonical") == expected


def test_spreadsheet_changes_do_not_affect_embedded_flows(tmp_path, queue):
    rows = [
        dict(reversed((row | {"duration": "1,2E+3", "time": "45244,5"}).items())) for row in read_queue(queue)
    ]
    rows = [row | {"flow_data": "'" + row["flow_data"]} for row in reversed(rows)]
    saved = write_file(tmp_path, format_csv(rows, delimiter=";", quoting=csv.QUOTE_ALL).encode("utf-16"))
    assert (
        load_labelled_rows([], saved) == load_labelled_rows([], queue) == load_labelled_rows([], queue, saved)
    )


def test_damaged_cells_are_reported_and_not_learnt(tmp_path, queue, old_log, caplog):
    rows = read_queue(queue)
    rows[0]["flow_data"] = rows[0]["flow_data"][:255]
    rows[1]["flow_data"] = rows[2]["flow_data"]
    damaged = write_file(tmp_path, format_csv(rows))
    assert sum(row[3] for row in load_labelled_rows([], damaged)) == 28
    assert "line 2: flow_data is ignored: it was edited or truncated" in caplog.text
    assert "line 3: flow_data is ignored: it belongs to another fingerprint" in caplog.text
    assert load_labelled_rows([old_log], damaged) == load_labelled_rows([], queue)


def test_queue_of_another_layout_is_reported(tmp_path, queue, caplog):
    log = write_file(tmp_path, format_csv(make_records("kdd")))
    assert load_labelled_rows([log], queue) == load_labelled_rows([log])
    assert "drawn from logs of another layout" in caplog.text


def test_audit_counts_each_draw_however_many_duplicates_the_logs_have(cli, tmp_path):
    rare, common = ({k: v for k, v in record.items() if k != "label"} for record in make_records("kdd", 2))
    log = write_file(tmp_path, format_csv([rare] * 30 + [common] * 70))
    labels = ["attack"] * 30 + ["benign"] * 70
    audit = write_answered_queue(cli, log, tmp_path / "audit.csv", labels, "--audit", "--count", 20)
    expected = load_labelled_rows([log], audit)
    assert sum(row[3] for row in expected) == 20
    assert load_labelled_rows([write_file(tmp_path, format_csv([common]), "new")], audit) == expected
    assert load_labelled_rows([], audit, write_file(tmp_path, audit.read_text(), "copy.csv")) == expected


def test_suggest_learns_from_answers_whose_log_is_gone(cli, tmp_path, queue, new_log):
    assert (
        cli("suggest", new_log, "--labels", queue, "--output", tmp_path / "2.csv", "--count", 5).exit_code
        == 0
    )
    assert {(row["file"], bool(row["guess"])) for row in read_queue(tmp_path / "2.csv")} == {
        (str(new_log), True)
    }


def test_train_needs_no_log(cli, queue, old_log, empty_store):
    result = cli("train", "--labels", queue, "--name", "ids", "--method", "drx")
    assert result.exit_code == 0, result.output
    card = json.loads(cli("models", "show", "ids", "--json").stdout)
    assert (card["training"]["flows"], card["training"]["files"]) == (30, [str(queue)])
    assert len(cli("score", old_log, "--model", "ids").stdout.splitlines()) == 300
    assert cli("train", "--name", "ids").exit_code == 2


def test_editor_adds_flow_data_to_an_old_queue(tmp_path, queue):
    first, second = read_queue(queue)[:2]
    old_queue = write_file(tmp_path, f"label,fingerprint\nbenign,{first['fingerprint']},a note\n")
    editor = QueueEditor(str(old_queue))
    editor.pending_items.append(QueueItem(second))
    editor.record_label("attack")
    assert [rule.flow_data for rule in read_labels([old_queue]).rules] == ["", second["flow_data"]]
    assert read_queue(old_queue)[0][""] == "a note"
