import gzip
import json
import random

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from flowsift.datasets.loading import load_dataset
from flowsift.models import training_sketch
from flowsift.models.bundle import Bundle
from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import (
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)

TRAINING = simulate_zeek_flows(2000, seed=0)  # the flows of the zeek_log fixture


def shift_times(flows):
    return [flow | {"ts": flow["ts"] + 86400} for flow in flows]


def get_trained_on(cli, model, *paths):
    return json.loads(cli("evaluate", *paths, "--model", model, "--json").stdout)["trained_on"]


def encode_parquet(flows):
    sink = pa.BufferOutputStream()
    names = {name for flow in flows for name in flow}
    pyarrow.parquet.write_table(pa.table({name: [flow.get(name) for flow in flows] for name in names}), sink)
    return sink.getvalue().to_pybytes()


COPIES = {
    "renamed": lambda: format_json_lines(TRAINING),
    "compressed": lambda: gzip.compress(format_json_lines(TRAINING).encode()),
    "reordered": lambda: format_json_lines(TRAINING[::-1]),
    "csv": lambda: format_csv(TRAINING),
    "tsv": lambda: format_zeek_log(TRAINING),
    "parquet": lambda: encode_parquet(TRAINING),
    "subset": lambda: format_json_lines(TRAINING[::50]),
    "mixed": lambda: format_json_lines(TRAINING[::100] + simulate_zeek_flows(2000, seed=3)),
    "shifted times": lambda: format_json_lines(shift_times(TRAINING[::4])),
}


@pytest.mark.parametrize("form", COPIES)
def test_copy_of_training_flows_fails_the_gate(cli, zeek_model, tmp_path, form):
    copy = write_file(tmp_path, COPIES[form]())
    other = write_file(tmp_path, format_json_lines(simulate_zeek_flows(300, seed=5)), "other")
    assert get_trained_on(cli, zeek_model, copy, other) == [str(copy)]
    result = cli("models", "promote", zeek_model, "--compare", copy)
    assert result.exit_code == 1 and f"was trained on flows in {copy}" in result.stderr


def test_copy_split_into_small_files_is_recognised(cli, zeek_model, tmp_path):
    paths = [write_file(tmp_path, format_json_lines([TRAINING[index]]), f"{index:02}") for index in range(20)]
    assert get_trained_on(cli, zeek_model, tmp_path) == list(map(str, paths))


@pytest.mark.parametrize("max_keys", [training_sketch.MAX_SKETCH_KEYS, 256])
def test_table_without_identifiers_separates_copies_from_repeats(
    cli, tmp_path, empty_store, monkeypatch, max_keys
):
    monkeypatch.setattr(training_sketch, "MAX_SKETCH_KEYS", max_keys)
    generator, repeated = random.Random(0), make_records("kdd", 100, seed=9)

    def sample_traffic(seed):
        """Mostly a flood and other repeated rows, with a Zipf distribution."""
        weights = [1 / rank**1.5 for rank in range(1, len(repeated) + 1)]
        return generator.choices(repeated, weights, k=2000) + make_records("kdd", 800, seed)

    training = sample_traffic(0)
    path = write_file(tmp_path, format_csv(training))
    assert cli("train", path, "--name", "m", "--method", "entropy-dt").exit_code == 0
    assert (
        len(ModelStore().resolve_model("m").read_bundle().manifest.training_sketch.features.entries)
        <= 8 * max_keys
    )
    for rows, is_copy in [
        (training, True),
        (training[::5], True),
        (training[::2] + sample_traffic(1), True),
        (sample_traffic(2), False),
        (sample_traffic(3)[:2000], False),
    ]:
        write_file(tmp_path, format_csv(rows))  # the training path: only the content may count
        assert bool(get_trained_on(cli, "m", path)) == is_copy


def test_model_without_sketch_recognises_the_training_path(cli, zeek_model, zeek_log):
    bundle = ModelStore().resolve_model(zeek_model).read_bundle()
    manifest = msgspec.structs.replace(bundle.manifest, training_sketch=None)
    tag = ModelStore().save_model("without-sketch", Bundle(manifest, bundle.ensemble))
    assert get_trained_on(cli, tag, zeek_log) == [str(zeek_log)]


def test_keys_are_stable_across_releases(tmp_path):
    row = {"ts": 1.7e9, "src_ip": "10.0.0.1", "src_port": 5, "size": 3, "kind": "a", "label": "benign"}
    sketch = load_dataset([write_file(tmp_path, format_csv([row, row]))]).sketch
    entries = np.frombuffer(sketch.features.entries + sketch.connections.entries, "<u8")
    assert [f"{entry:016x}" for entry in entries] == ["f8e62314b4be0002", "26a56142eda00002"]
