import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.datasets.loading import load_dataset
from flowsift.datasets.rows import LabelSource
from flowsift.errors import FlowsiftError
from flowsift.features.encoder import FeatureEncoder
from flowsift.features.matrix import FeatureMatrix
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import text_stream
from flowsift.schema.class_names import resolve_class_name
from tests.helpers.flow_factories import format_csv, make_records, write_file


@pytest.mark.parametrize(
    ("layout", "label", "detail", "fine", "family"),
    [
        ("kdd", "smurf.", "", "smurf", "dos"),
        ("kdd", "Normal.", "", "benign", "benign"),
        ("kdd", "anomaly", "", "attack", "attack"),
        ("unsw-nb15", "1", " Backdoors", "backdoor", "backdoor"),
        ("unsw-nb15", "0.0", "", "benign", "benign"),
        ("unsw-nb15", "", "Fuzzers", "", ""),
        ("cicflowmeter", "DrDoS_LDAP", "", "ldap", "ldap"),
        ("cicflowmeter", "UDPLag", "", "udp-lag", "udp-lag"),
        ("cicflowmeter", "DoS Hulk - Attempted", "", "dos-hulk-attempted", "dos"),
        ("zeek", "Benign", "Microsoft", "benign", "benign"),
        ("zeek", "Background", "", "", ""),
        ("zeek", "Malicious", "C&C", "c&c", "c&c"),
        ("zeek", "-1", "", "", ""),
    ],
)
def test_label_spellings(layout, label, detail, fine, family):
    assert [resolve_class_name(label, LAYOUTS[layout], mode, detail) for mode in ("fine", "family")] == [
        fine,
        family,
    ]


def make_generic_table(count=400):
    draw = random.Random(0)
    return [
        {
            "counter": 5000 + number,
            "seen": 1_700_000_000 + draw.randrange(10**6),
            "peer": f"10.0.{attack}.{draw.randrange(9)}",
            "ticket": f"t{draw.getrandbits(40)}",
            "SrcPort": draw.randrange(60000),
            "DstPort": draw.choice([22, 80]),
            "size": draw.randrange(100) + 30 * attack,
            "ttl": draw.randrange(60, 64) + 100 * attack,
            "kind": draw.choice(["a", "b"]),
            "gaps": draw.choice([1.5, None]),
            "flagged": attack,
            "Label": attack,
            "Attack": ["Benign", "Worm"][attack],
        }
        for number, attack in enumerate(draw.choices([0, 1], k=count))
    ]


def test_inspect_finds_identifiers_duplicate_labels_and_leaks(tmp_path, cli):
    facts = json.loads(
        cli("inspect", write_file(tmp_path, format_csv(make_generic_table())), "--json").stdout
    )
    assert facts["features"] == ["DstPort", "size", "ttl", "gaps", "kind"]
    assert set(facts["classes"]) == {"benign", "worm"}
    reasons = {name: reason.split(":")[0].split(";")[0] for name, reason in facts["left_out"].items()}
    assert reasons == dict.fromkeys(
        ["counter", "seen", "peer", "ticket", "SrcPort"], "identifier"
    ) | dict.fromkeys(["flagged", "Attack"], "a second label column")
    (warning,) = facts["warnings"]
    assert "ttl (100.0%)" in warning
    assert "size" not in warning


def test_field_is_optional_only_if_missing_in_training(tmp_path):
    layout = load_dataset([write_file(tmp_path, format_csv(make_generic_table()))]).layout
    assert [field.name for field in layout.fields if field.optional] == ["gaps"]


def test_duplicates_merge_into_counts(tmp_path):
    first, second = (row | {"label": "normal"} for row in make_records("kdd", 2))
    rows = load_dataset(
        [write_file(tmp_path, format_csv([first, second, first, first | {"label": "smurf"}]))]
    ).rows
    assert (rows.labels.tolist(), rows.counts.tolist()) == (["benign", "benign", "dos"], [2, 1, 1])


def test_the_labels_of_unlabeled_files_are_not_read(tmp_path):
    labelled, pool = (
        write_file(tmp_path, format_csv(make_records("kdd", 40, seed)), f"{seed}") for seed in (1, 2)
    )
    assert load_dataset([labelled], unlabeled=[pool]).rows.labelled.tolist() == [True] * 40 + [False] * 40


def test_sampling_keeps_rare_classes_for_any_block_size(tmp_path, monkeypatch):
    labels = ["normal"] * 900 + [""] * 500 + ["rootkit"] * 12
    rows = [
        row | {"label": label} for row, label in zip(make_records("kdd", len(labels)), labels, strict=True)
    ]
    path = write_file(tmp_path, format_csv(rows * 2))
    whole = load_dataset([path], max_rows=212)
    monkeypatch.setattr(text_stream, "BLOCK_SIZE", 20_000)
    pieces = load_dataset([path], max_rows=212)
    assert dict(zip(*np.unique(pieces.rows.labels, return_counts=True), strict=True)) == {
        "": 100,
        "benign": 100,
        "u2r": 12,
    }
    assert pieces.rows.row_hashes.tolist() == whole.rows.row_hashes.tolist()
    assert set(pieces.rows.counts) == {2}
    assert (
        pieces.compute_weights()[pieces.rows.labels == "benign"].sum() == pieces.flow_count["benign"] == 1800
    )


def test_flood_labelled_by_label_file_is_sampled(tmp_path):
    def assign_labels(flows, labels):
        origins = np.repeat([LabelSource.COLUMN, LabelSource.CHOSEN, LabelSource.AUDIT], [300, 620, 80])
        return np.repeat(["dos", "benign", "dos"], [900, 20, 80]).astype(object), origins

    dataset = load_dataset(
        [write_file(tmp_path, format_csv(make_records("kdd", 1000)))],
        label_function=assign_labels,
        max_rows=300,
    )
    rows, weights = dataset.rows, dataset.compute_weights()
    assert np.bincount(rows.label_sources).tolist() == [100, 100 + 20, 80]
    assert np.bincount(rows.label_sources, weights).tolist() == [300, 620, 80]


def test_columns_must_be_in_every_file_and_layouts_must_agree(tmp_path):
    full = write_file(tmp_path, format_csv(make_records("kdd")), "full")
    short = write_file(tmp_path, format_csv(make_records("kdd", seed=1)).replace("urgent", "other"), "short")
    dataset = load_dataset([full, short], ignore=["HOT"])
    assert (dataset.excluded_columns["urgent"], dataset.excluded_columns["hot"]) == (
        "not in every file",
        "--ignore",
    )
    assert len(dataset.rows.features.names) == len(dataset.layout.fields) == 39
    with pytest.raises(FlowsiftError, match="use one layout at a time"):
        load_dataset([full, write_file(tmp_path, format_csv(make_records("zeek")))])
    with pytest.raises(FlowsiftError, match="no column nothing"):
        load_dataset([full], ignore=["nothing"])


def make_category_matrix(tokens):
    return FeatureMatrix(
        (), ("word",), np.empty((len(tokens), 0), np.float32), np.array(tokens, np.uint32)[:, None]
    )


@given(distinct=st.integers(1, 700), unseen=st.integers(10_000, 2**32 - 1))
def test_category_codes(distinct, unseen):
    seen = [*range(distinct), distinct - 1]
    codes = FeatureEncoder.fit(make_category_matrix(seen)).transform(make_category_matrix([*seen, unseen]))[
        :, 0
    ]
    assert codes[distinct - 1] == 0  # the commonest
    assert min(distinct, 192) <= codes[-1] <= 255
    assert len(set(codes[:-1])) == min(distinct, 256)


def test_every_public_file_reads(data, cli):
    patterns = ["*kdd*", "unsw-nb15", "wustl-*", "cic-*", "zeek", "suricata"]
    result = cli("inspect", *(path for pattern in patterns for path in data.glob(pattern)), "--json")
    found = {facts["layout"]: facts for facts in map(json.loads, result.stdout.splitlines())}
    assert {name: (facts["rows"], facts["rejected"]) for name, facts in found.items()} == {
        "kdd": (125_973 + 2 * 22_544 + 494_021 + 311_029, 0),
        "unsw-nb15": (82_332 + 3000, 0),
        "wustl-ehms": (16_318, 0),
        "cicflowmeter": (188_354, 12),  # the raw DDoS2019 files end in a cut-off row
        "zeek": (40_227, 0),
        "suricata": (5000, 0),
    }
    assert set(found["kdd"]["classes"]) == {"benign", "dos", "probe", "r2l", "u2r", "attack"}
    assert len(found["unsw-nb15"]["classes"]) == 10
    assert found["suricata"]["flows"] == 3512
    assert not {"SrcMac", "Sport", "Packet_num"} & set(found["wustl-ehms"]["features"])
    assert not {"local_orig", "ts", "id.orig_p"} & set(found["zeek"]["features"])
