import json
import random

import pytest

import flowsift
from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, write_file

pytestmark = pytest.mark.usefixtures("empty_store")


def write_table(directory, attack_count=100):
    generator = random.Random(0)
    rows = [
        {
            "size": generator.randrange(1000) + 300 * is_attack,
            "Hop Limit": generator.randrange(60, 64) + 100 * is_attack,
            "flagged": is_attack,
            "label": is_attack,
        }
        for is_attack in [0] * 200 + [1] * attack_count
    ]
    return write_file(directory, format_csv(rows))


@pytest.fixture
def train_model(cli):
    return lambda *arguments: cli("train", *arguments, "--name", "m", "--method", "entropy-dt")


@pytest.mark.parametrize("attack_count", [12, 100])
def test_leaking_column_stops_training(train_model, tmp_path, attack_count):
    result = train_model(write_table(tmp_path, attack_count))
    assert result.exit_code == 1 and ModelStore().list_names() == []
    assert "--ignore 'Hop Limit'" in result.stderr and "--keep 'Hop Limit'" in result.stderr
    assert "size" not in result.stderr


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--ignore", "Hop Limit"], ("size",)),
        (["--keep", "hop_limit"], ("size", "Hop Limit")),
        (["--ignore", "Hop Limit", "--keep", "flagged"], ("size", "flagged")),
    ],
)
def test_ignore_or_keep_decides_the_features(train_model, tmp_path, options, expected):
    assert train_model(write_table(tmp_path), *options).exit_code == 0
    manifest = flowsift.load("m").manifest
    assert manifest.encoder.names == expected
    assert any("by --keep" in note for note in manifest.provenance.notes) == ("--keep" in options)


@pytest.mark.parametrize("options", [["--keep", "absent"], ["--keep", "size", "--ignore", "size"]])
def test_keep_must_name_a_feature(train_model, tmp_path, options):
    assert f"--keep {options[1]} is not a feature" in train_model(write_table(tmp_path), *options).stderr


def test_zeek_fields_neither_warn_nor_stop(cli, train_model, tmp_path):
    flows = [
        flow | {"label": "scan" if flow["resp_pkts"] < 2 else "benign"} for flow in simulate_zeek_flows(600)
    ]
    assert 20 < sum(flow["label"] == "scan" for flow in flows) < 580
    path = write_file(tmp_path, format_json_lines(flows))
    assert json.loads(cli("inspect", path, "--json").stdout)["warnings"] == []
    result = train_model(path)
    assert result.exit_code == 0 and "alone" not in result.stderr
