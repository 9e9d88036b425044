"""The scanner gives the general reader's result, or declines the input."""

import json
import random

import numpy as np
import pytest

from flowsift.errors import FlowsiftError
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.json_decoding import decode_json
from flowsift.readers.records import RecordReader
from flowsift.readers.scanning import json_scanner as scanner_module
from flowsift.readers.scanning.json_scanner import RecordScanner
from flowsift.readers.slot_index import MAX_KEY_COUNT, MAX_KEY_LENGTH, SlotIndex
from flowsift.schema.parsing import parse_text
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import make_eve_event

FLOWS = [flow | {"tunnel_parents": ["a"], "note": "b"} for flow in simulate_zeek_flows(20, seed=3)]
SAMPLES = frozendict(zeek=FLOWS, suricata=list(map(make_eve_event, FLOWS)))
TOKENS = r"""
    0 -0 -0.0 7 -7 0.1 1.50 1e3 1E+2 2e-7 1e999 0.09628199999999865 9007199254740993 123456789012345678901234
    01 1. .5 - +1 1e NaN null true false nul tru "" "-" "7" "TCP" "\u0074cp" "é" "\ud800" "\x" "a\"b" "a\\"
    [] {} [1,{"a":"]"}] [1,] [} {"start":1} {"pkts_toserver":2} "
""".split()


def build_scanner(layout, records):
    slot_index = SlotIndex(layout)
    return RecordScanner(slot_index, slot_index.collect_keys(records))


def describe_batch(read_batch):
    try:
        flows = read_batch()
    except FlowsiftError as error:
        return str(error)
    columns = {
        name: list(map(parse_text, column if isinstance(column, list | tuple) else column.to_pylist()))
        for name, column in flows.columns.items()
    }
    return repr(flows.numbers.tolist()), columns, flows.errors, flows.skipped


def replace_value(rng, record):
    key = rng.choice(list(record))
    is_nested = type(record[key]) is dict and rng.random() < 0.8
    return record | {key: replace_value(rng, record[key]) if is_nested else "TOKEN"}


def generate_body(rng, sample):
    records = [dict(rng.sample(list(each.items()), len(each) - rng.randrange(2))) for each in sample[:3]]
    index = rng.randrange(len(records))
    records[index] = replace_value(rng, records[index])
    separators = rng.choice([(",", ":"), (" ,\t", " : ")])
    texts = [json.dumps(record, separators=separators) for record in records]
    text = f"[{', '.join(texts)}]" if rng.random() < 0.5 else rng.choice(["\n", "\r\n", ""]).join(texts)
    body = bytearray(text.replace('"TOKEN"', rng.choice(TOKENS)).encode())
    if rng.random() < 0.3:
        offset = rng.randrange(len(body))
        body[offset : offset + rng.choice([0, 1, 9999])] = rng.choice(
            [b"", *map(int.to_bytes, b'\0\xff",:}]\\\n')]
        )
    return bytes(body)


@pytest.mark.parametrize("name", SAMPLES)
def test_scanner_equals_the_general_reader_on_mutated_records(name, monkeypatch):
    rng, layout = random.Random(0), LAYOUTS[name]
    scanner = build_scanner(layout, SAMPLES[name])
    general_reader, scanning_reader, scanned_count = RecordReader(layout), RecordReader(layout), 0
    scanning_reader.read_json(json.dumps(SAMPLES[name]).encode())
    for index in range(700):
        monkeypatch.setattr(scanner_module, "_MIN_ARROW_ROWS", 100 * (index % 2))
        body = generate_body(rng, SAMPLES[name])
        if scanner.scan_columns(body, lines=not body.startswith(b"[")):
            scanned_count += 1
            expected = describe_batch(lambda body=body: general_reader.read_json(body))
            assert describe_batch(lambda body=body: scanning_reader.read_json(body)) == expected, body
    assert 200 < scanned_count < 600


def test_numbers_are_correctly_rounded():
    rng, layout = np.random.default_rng(0), LAYOUTS["zeek"]
    scanner = build_scanner(layout, FLOWS)
    for digit_count in range(1, 20):
        texts = [f"{value:.{digit_count}f}" for value in rng.random(200) * 10.0 ** rng.integers(0, 3)]
        body = "\n".join(json.dumps(FLOWS[0] | {"duration": "X"}).replace('"X"', text) for text in texts)
        numbers = scanner.scan_columns(body.encode(), lines=True).numbers
        assert numbers[layout.numeric_names.index("duration")].tolist() == list(map(float, texts))


@pytest.mark.parametrize("member", ['"duration": 1', '"new_key": 1'])
def test_repeated_or_unknown_key_is_declined(member):
    scanner = build_scanner(LAYOUTS["zeek"], FLOWS)
    body = json.dumps(FLOWS[0] | {"duration": 2}).encode()
    assert scanner.scan_columns(body, lines=True)
    body = b"%b, %b}" % (body[:-1], member.encode())
    assert decode_json(body, lines=True) and scanner.scan_columns(body, lines=True) is None


@pytest.mark.parametrize(
    "keys", [[7], [None], [b"key"], ["\ud800"], [f"key{index}" for index in range(MAX_KEY_COUNT)]]
)
def test_keys_of_one_request_do_not_affect_later_requests(keys):
    reader, body = RecordReader(LAYOUTS["zeek"]), json.dumps(FLOWS).encode()
    reader.learn_keys([dict.fromkeys(keys, 1) | flow for flow in FLOWS])
    expected = describe_batch(lambda: RecordReader(LAYOUTS["zeek"]).read_json(body))
    for _ in range(2):
        assert describe_batch(lambda: reader.read_json(body)) == expected
    assert reader.is_scanning


def test_long_keys_are_not_retained():
    record = {"proto": "tcp", "k" * MAX_KEY_LENGTH: 1}
    assert SlotIndex(LAYOUTS["zeek"]).collect_keys([record]) == {"proto": None}
