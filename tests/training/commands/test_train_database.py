"""`train`, `suggest` and `models diff` on a database's decisions."""

import csv
import json

import pytest

from flowsift.flow_store.update import open_detector
from flowsift.labels.csv_file import LabelFile
from flowsift.labels.flow_data import decode_flow_data
from flowsift.labels.label_set import read_labels
from flowsift.triage.database import open_database
from flowsift.triage.decisions import list_effective_decisions, record_decisions, undo_decision
from flowsift.triage.findings import read_findings
from flowsift.triage.label_files import encode_flow_labels, import_labels
from tests.helpers.canonical_flows import make_browsing_flows, make_periodic_flows
from tests.helpers.stored_findings import OPTIONS, build_batches, make_scan_flows

SCANNER = "10.0.1.1"


@pytest.fixture
def database(tmp_path, empty_store):
    flows = (
        make_periodic_flows(60, 240, dst_port=4444)
        + make_scan_flows(SCANNER)
        + make_browsing_flows("10.0.3.3", 60)
    )
    with open_database(str(tmp_path / "flowsift.db")) as opened:
        with open_detector(opened) as detector:
            detector.append_records(build_batches(flows))
            detector.update_findings(OPTIONS)
        yield opened


def decide_finding(database, finding_type, verdict, **options):
    with database.write() as connection:
        ids = [each["id"] for each in read_findings(connection).to_pylist() if each["type"] == finding_type]
        return record_decisions(connection, ids, verdict, "analyst1", **options)[0]


def run_json(cli, *arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_finding_model_learns_from_the_decisions_in_effect(cli, database):
    source = ("--database", database.sqlite_path)
    assert "no findings decided" in cli("train", *source, "--name", "triage").stderr
    decide_finding(database, "port_scan", "malicious", class_name="normal")  # must not be read as benign
    decide_finding(database, "beacon", "benign")
    undone_id = decide_finding(database, "beacon", "malicious")
    with database.write() as connection:
        undo_decision(connection, undone_id, "analyst1")
    result = cli("train", *source, "--name", "triage", "--method", "drx")
    assert result.exit_code == 0, result.output
    training = run_json(cli, "models", "show", "triage")["training"]
    assert (training["labels"], training["files"]) == ({"attack": 1, "benign": 1}, [database.display_url])
    diff = run_json(cli, "models", "diff", "@builtin", "triage", *source)
    assert (diff["subject"], diff["known_attack_count"], diff["known_benign_count"]) == ("finding", 1, 1)
    assert diff["counts"]["lost_attacks"] == 0


def test_a_flow_model_learns_from_answered_questions(cli, database, tmp_path):
    source, queue = ("--database", database.sqlite_path), tmp_path / "queue.csv"
    assert cli("suggest", *source, "--decisions", "flows", "--count", 12, "--output", queue).exit_code == 0
    rows = list(csv.DictReader(queue.read_text().splitlines()))
    durations = [float(decode_flow_data(row["flow_data"]).values["duration"]) for row in rows]
    assert durations == pytest.approx([float(row["duration"]) for row in rows])
    answers = [("beacon" if row["destination_port"] == "4444" else "benign", row) for row in rows]
    queue.write_text(
        "label,fingerprint,flow_data\n"
        + "".join(f"{label},{row['fingerprint']},{row['flow_data']}\n" for label, row in answers)
    )
    with database.write() as connection:
        assert import_labels(connection, LabelFile.read(str(queue)), "analyst1").flow_count == len(rows)
    result = cli("train", *source, "--name", "flows", "--method", "drx")
    assert result.exit_code == 0, result.output
    card = run_json(cli, "models", "show", "flows")
    assert (card["layout"], card["classes"], card["training"]["flows"]) == (
        "canonical",
        ["benign", "beacon"],
        600,
    )
    decide_finding(database, "beacon", "malicious", class_name="c2")
    diff = run_json(cli, "models", "diff", "@builtin", "flows", *source)
    assert diff["known_attack_count"] == diff["counts"]["found_attacks"] == 240


def test_an_incident_list_selects_the_same_flows_after_import_and_export(database, tmp_path):
    (original := tmp_path / "incidents.csv").write_text(
        "ip;dport;proto;from;until;label;ticket\n"
        "10.0.1.0/24;0;tcp;2023-11-14;2023-11-14;scan;=1+1\n"
        "2001:db8::1;;;2023-11-14 10:00;;benign;\n"
    )
    with database.write() as connection:
        import_labels(connection, LabelFile.read(str(original)), "analyst1")
        content = encode_flow_labels(list_effective_decisions(connection, "flow"))
        (exported := tmp_path / "exported.csv").write_bytes(content)
        assert import_labels(connection, LabelFile.read(str(exported)), "analyst2").unchanged_count == 2
    assert b"'=1+1" in content
    for before, after in zip(read_labels([original]).rules, read_labels([exported]).rules, strict=True):
        for name in ("label", "address", "port", "protocol", "start", "end"):
            assert getattr(before, name) == getattr(after, name), name
