import pytest

from flowsift.labels.label_set import read_labels
from flowsift.labels.time_parsing import parse_start_time
from tests.helpers.flow_factories import format_csv, write_file
from tests.helpers.label_files import FLOWS, QUEUE, apply_label_files


@pytest.mark.parametrize(
    "label", ["bengin", "not-ddos", "not ddos", "benign - backup", "probably normal", "FP: our scanner"]
)
def test_ambiguous_label_rejects_only_its_row(tmp_path, caplog, label):
    labels, _ = apply_label_files(tmp_path, format_csv(QUEUE).replace("benign", label))
    assert labels == {20: "port-scan", 77: "attack"}
    assert f"0.csv, line 2: label rejected: {label!r}" in caplog.text


@pytest.mark.parametrize("label", ["abnormal", "anomaly", "beacon", "bot", "nmap", "normal.", "BENIGN"])
def test_common_labels_are_not_ambiguous(tmp_path, label):
    assert list(apply_label_files(tmp_path, f"uid,label\n{FLOWS[0]['uid']},{label}\n")[0]) == [0]


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("OK", "benign"),
        ("False positive", "benign"),
        ("Normal traffic", "benign"),
        ("not benign", "not-benign"),
    ],
)
def test_benign_synonyms_resolve_to_classes(tmp_path, label, name):
    assert apply_label_files(tmp_path, f"uid,label\n{FLOWS[0]['uid']},{label}\n")[0] == {0: name}


def test_composed_and_decomposed_accents_are_one_class(tmp_path):
    text = f"uid,label\n{FLOWS[0]['uid']},d\xe9ni\n{FLOWS[1]['uid']},de\u0301ni\n"
    assert apply_label_files(tmp_path, text)[0] == {0: "d\xe9ni", 1: "d\xe9ni"}


def test_date_order_is_inferred_from_the_whole_incident_file(tmp_path):
    text = "address,start,end,label\n10.0.0.1,01/02/2024,,dos\n10.0.0.2,,25/02/2024,dos\n"
    assert read_labels([write_file(tmp_path, text)]).rules[0].start == parse_start_time("2024-02-01")


def test_placeholders_in_a_queue_are_unlabelled(tmp_path):
    rows = [
        row | {"label": label}
        for row, label in zip(QUEUE, ["#REF!", "No Label", "TP", "n/a", "FP"], strict=True)
    ]
    assert apply_label_files(tmp_path, format_csv(rows)) == ({20: "attack", 77: "benign"}, "")
