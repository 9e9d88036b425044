import pytest

from flowsift.datasets.loading import load_dataset
from flowsift.layouts.registry import LAYOUTS
from flowsift.layouts.zeek import COLUMN_ORDER
from flowsift.readers.layout_detection import LabelOptions
from flowsift.schema.class_names import resolve_class_name
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.label_words import is_ambiguous_label, normalize_label
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import ReadResult, format_csv, write_file

LABELS_BY_CLASS = {
    "": """No Label|NeedManualLabel|<none>|todo|TBD|n/a|?|--|#REF!|#BEZUG!|#DIV/0!|Err:502|=B2|unkown|-1.0
        |pending review|Needs investigation|TODO: check|unlabeled_data|needs more info|awaiting triage
        |not reviewed|02:00:00:00:00:0a|10.0.0.1|fe80::1|flow=Background-UDP-Established|flow=To-Botnet-V1""",
    "benign": """FP|false positive|non-malicious|Not malicious|not an attack|no threat|whitelisted
        |allowed|safe|Normal.|BenignTraffic|0.0|flow=From-Normal-V42-Office|flow=Normal-V42-HTTP""",
    "attack": "TP|True Positive|suspicious|Malicious|1|false negative",
    "botnet": "flow=From-Botnet-V42-TCP-Attempt|Botnet",
    "not-benign": "not benign",
    "unknown-attack": "Unknown attack",
    "non-standard-port": "non-standard port",
    "data-exfiltration": "Data exfiltration",
    "analysis": "Analysis",
    "notpetya": "NotPetya",
    "unauthorized-access": "Unauthorized access",
}


@pytest.mark.parametrize("expected", LABELS_BY_CLASS)
def test_label_is_normalized(expected):
    for label in map(str.strip, LABELS_BY_CLASS[expected].split("|")):
        assert (normalize_label(label), is_ambiguous_label(label)) == (expected, False), label


@pytest.mark.parametrize(
    "label",
    [
        "bengin",
        "nromal",
        "flase positive",
        "benign (backup)",
        "not ddos",
        "Non-Tor",
        "no threat found",
        "none",
        "n",
    ],
)
def test_possibly_benign_label_is_ambiguous(label):
    assert is_ambiguous_label(label)


def test_every_declared_attack_name_is_accepted():
    attacks = [
        each for layout in LAYOUTS.values() for each in parse_field_specs(" ".join(layout.families.values()))
    ]
    assert attacks
    for label in (name for attack in attacks for name in (attack.name, *attack.aliases)):
        assert normalize_label(label) not in ("", "benign"), label
        assert not is_ambiguous_label(label), label


@pytest.mark.parametrize("detail", ["None", "todo", "02:00:00:00:00:0a"])
def test_placeholder_detail_does_not_name_the_attack(detail):
    assert resolve_class_name("Malicious", LAYOUTS["zeek"], "fine", detail) == "attack"


def test_ambiguous_label_rejects_only_its_row(tmp_path, caplog):
    labels = ["benign", "bengin", "dos", "No Label"]
    path = write_file(
        tmp_path,
        format_csv(
            [flow | {"label": label} for flow, label in zip(simulate_zeek_flows(4), labels, strict=True)]
        ),
    )
    dataset = load_dataset([path])
    assert (dataset.flow_count, dataset.rejected_count) == ({"benign": 1, "dos": 1, "": 1}, 1)
    assert "row 2 (line 3): label 'bengin'" in caplog.text
    assert load_dataset([path], labels=LabelOptions(benign=("bengin",))).flow_count["benign"] == 2


@pytest.mark.parametrize(
    ("extra_cells", "expected"),
    [
        (["02:00:00:00:00:01", "02:00:00:00:00:02"], ""),
        (["120", "-"], ""),
        (["US", "DE"], ""),
        (["Malicious", "DDoS"], "ddos"),
    ],
)
def test_extra_columns_of_a_headerless_zeek_log(tmp_path, extra_cells, expected):
    rows = [
        [str(flow.get(name, "-")) for name in COLUMN_ORDER.split()] + extra_cells
        for flow in simulate_zeek_flows(3)
    ]
    path = write_file(tmp_path, "".join("\t".join(row) + "\n" for row in rows))
    assert ReadResult(path).resolve_labels() == [expected] * 3
