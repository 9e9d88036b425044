import random
import re

import pytest

from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import csv_records
from flowsift.readers.csv_block import CsvBlock
from flowsift.readers.csv_parser import read_csv
from tests.flowsift.readers.test_csv_scanner import FLOWS, FRAGMENTS, summarize_batch
from tests.helpers.flow_factories import format_csv


def build_rows_with_invalid_port():
    header, *rows = (line.split(",") for line in format_csv(FLOWS).splitlines())
    rows[3][header.index("id.resp_p")] = "70000"
    for row in rows:
        row[header.index("proto")] = f'"{row[header.index("proto")]}"'
    return [header, *rows]


def read_rows(rows):
    return read_csv("\n".join(map(",".join, rows)).encode(), LAYOUTS["zeek"])


def test_out_of_range_value_keeps_the_block_on_the_fast_path(monkeypatch):
    monkeypatch.delattr(CsvBlock, "_read_line_by_line")
    assert list(read_rows(build_rows_with_invalid_port()).errors) == [3]


@pytest.mark.parametrize("seed", range(2))
def test_fast_path_equals_splitting_every_line(seed, monkeypatch):
    rng = random.Random(seed)
    for fragment in [*FRAGMENTS, '"a,b"', '"a""b"', ' "a"', '"a"b', '""', "\ufeff1"]:
        rows = build_rows_with_invalid_port()
        rows[4][rng.randrange(len(rows[4]))] = fragment
        if rng.random() < 0.3:
            rows.insert(9, [""] * len(rows[0]))
        actual = summarize_batch(read_rows(rows))
        with monkeypatch.context() as patch:
            patch.setattr(CsvBlock, "_read_valid_lines", lambda *_: None)
            patch.setattr(csv_records, "_compile_plain_record", lambda _: re.compile("(?!)"))
            assert actual == summarize_batch(read_rows(rows)), fragment


def test_byte_order_mark_before_a_text_cell_is_removed():
    rows = build_rows_with_invalid_port()
    for row in rows:
        row.insert(0, row.pop(1))
    assert rows[0][0] == "uid"
    expected = summarize_batch(read_rows(rows))
    rows[9][0] = "\ufeff" + rows[9][0]
    assert summarize_batch(read_rows(rows)) == expected
