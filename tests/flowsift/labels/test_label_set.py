import pytest

from flowsift.datasets.loading import load_dataset
from flowsift.datasets.rows import LabelSource
from flowsift.labels.fingerprint import compute_fingerprints, format_fingerprint
from flowsift.labels.label_set import read_labels
from flowsift.readers.layout_detection import LabelOptions
from flowsift.readers.partitions import read_batches
from tests.helpers.flow_factories import format_csv, format_json_lines, make_records, write_file
from tests.helpers.label_files import FINGERPRINTS, FLOWS, QUEUE, apply_label_files


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "exception",
    [f"fingerprint,label\n{FINGERPRINTS[3]},not-ddos\n", f"uid,label\n{FLOWS[3]['uid']},not-ddos\n"],
)
def test_ambiguous_label_blocks_broader_rules(tmp_path, exception, reverse):
    contents = ["address,label\n0.0.0.0/0,ddos\n", exception]
    labels, _ = apply_label_files(tmp_path, *(contents[::-1] if reverse else contents))
    assert labels == {index: "ddos" for index in range(len(FLOWS)) if index != 3}


@pytest.mark.parametrize(("benign_labels", "class_name"), [((), ""), (("not-ddos",), "benign")])
def test_ambiguous_label_overrides_label_column(tmp_path, benign_labels, class_name):
    log = write_file(tmp_path, format_json_lines([flow | {"label": "ddos"} for flow in FLOWS]))
    queue = write_file(tmp_path, f"fingerprint,label\n{FINGERPRINTS[3]},not-ddos\n", "queue.csv")
    assigner = read_labels([queue]).create_assigner("family")
    dataset = load_dataset([log], labels=LabelOptions(benign=benign_labels), label_function=assigner)
    assert dataset.flow_count == {"ddos": len(FLOWS) - 1, class_name: 1}


def test_verdicts_are_labels_only_if_their_file_is_named(tmp_path, caplog):
    write_file(tmp_path, format_csv(QUEUE), "queue.csv")
    verdict = {"label": "dos", "attack": True, "score": 0.9, "model": "ids:1", "uid": FLOWS[0]["uid"]}
    verdicts = write_file(tmp_path, format_csv([verdict]), "verdicts.csv")
    assert [rule.uid for rule in read_labels([tmp_path]).rules] == [""] * len(QUEUE)
    assert "verdicts.csv: it holds a model's verdicts" in caplog.text
    assert [rule.label for rule in read_labels([verdicts]).rules] == ["dos"]


def test_unmatched_rules_are_reported(tmp_path):
    incidents = "address,start,end,label\n10.0.0.2,2020-01-01,2020-01-02,dos\n"
    labels, messages = apply_label_files(tmp_path, format_csv(QUEUE), incidents, flows=FLOWS[:50])
    assert labels == {3: "benign", 20: "port-scan"}
    assert "0.csv, line 6: matches no flow.\n1.csv, line 2: matches no flow." in messages
    assert "The flows run from 2023-11-14 22:13:20 to 2023-11-14 22:14:09 UTC" in messages


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["benign", "dos"], "family", None),
        (["attack", "benign"], "family", None),
        (["dos", "attack", "portscan"], "family", None),
        (["dos", "portscan"], "binary", "attack"),
        (["attack", "dos"], "family", "dos"),
        (["normal", "Benign"], "family", "benign"),
    ],
)
def test_conflicting_rules_leave_flow_unlabelled(tmp_path, labels, classes, expected):
    for ordered in (labels, labels[::-1]):
        files = [f"uid,label\n{FLOWS[5]['uid']},{label}\n" for label in ordered[1:]]
        first = f"fingerprint,label\n{FINGERPRINTS[5]},{ordered[0]}\n"
        assigned, messages = apply_label_files(tmp_path, first, *files, classes=classes)
        assert assigned.get(5) == expected
        assert ("0.csv, line 2 has label" in messages and "1 flow stays unlabelled" in messages) == (
            not expected
        )


def test_labels_override_label_column_with_ignored_columns(tmp_path):
    log = write_file(tmp_path, format_json_lines([flow | {"label": "old"} for flow in FLOWS]))
    audit = format_csv(QUEUE).replace(FINGERPRINTS[3], FINGERPRINTS[3].replace("flow", "audit"))
    assigner = read_labels([write_file(tmp_path, audit, "queue.csv")]).create_assigner("family")
    dataset = load_dataset([log], label_function=assigner, ignore=["duration", "history"])
    assert dataset.flow_count == {"old": 197, "benign": 1, "port-scan": 1, "attack": 1}
    assert dict(zip(dataset.rows.labels, dataset.rows.label_sources, strict=True)) == {
        **{"old": LabelSource.COLUMN, "benign": LabelSource.AUDIT},
        **dict.fromkeys(["port-scan", "attack"], LabelSource.CHOSEN),
    }


def test_audited_flow_counts_once_per_draw(tmp_path):
    common, rare = make_records("kdd", 2)
    log = write_file(tmp_path, format_csv([rare] + [common] * 99))
    fingerprints = compute_fingerprints(next(read_batches([log]))).tolist()
    audit_rows = [
        {"fingerprint": format_fingerprint(each, audit=True), "label": "benign"} for each in fingerprints[:10]
    ]
    repeated_paths = [write_file(tmp_path, format_csv(audit_rows), "audit.csv")] * 2
    assigner = read_labels(repeated_paths).create_assigner("family")
    assert assigner.reweight_audit_rows(
        load_dataset([log], label_function=assigner).rows
    ).counts.tolist() == [1, 9]
