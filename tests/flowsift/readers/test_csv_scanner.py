import random
from itertools import count

import numpy as np
import pytest

from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import csv_block
from flowsift.readers.csv_parser import read_csv
from flowsift.readers.scanning.csv_scanner import scan_table
from flowsift.schema.connection_view import get_identifiers
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_zeek_log

FLOWS = simulate_zeek_flows(40)
FRAGMENTS = ["", "-", "--", "\t", ",", "\n", "0", "007", "-0", "1.", ".5", "1e3", "+4", " 5", "NaN", "0x1f"]
FRAGMENTS += ["0.1", "9" * 20, "0.30000000000000004", '"', "é", "\0", "#", "x" * 31, "y" * 70]


def summarize_batch(flows):
    texts = {name: column.to_arrow().to_pylist() for name, column in flows.texts.items()}
    numbers = np.nan_to_num(flows.numbers, nan=-7).tolist()
    return numbers, texts, get_identifiers(flows), flows.errors, flows.lines.tolist()


@pytest.mark.parametrize(("write", "delimiter"), [(format_zeek_log, "\t"), (format_csv, ",")])
def test_scanner_equals_arrow_on_edited_cells(write, delimiter, monkeypatch):
    rng, tables = random.Random(0), []
    monkeypatch.setattr(csv_block, "_large_block_counter", count(csv_block.BLOCKS_BEFORE_SCANNER))
    monkeypatch.setattr(csv_block, "scan_table", lambda *args: tables.append(scan_table(*args)) or tables[-1])
    for fragment in FRAGMENTS * 2:
        lines = [line.split(delimiter) for line in write(FLOWS).splitlines()]
        cells = lines[rng.randrange(-12, -2)]
        cells[rng.randrange(len(cells))] = fragment
        data, results = "\n".join(map(delimiter.join, lines)).encode(), []
        for minimum in (0, len(data) + 1):
            monkeypatch.setattr(csv_block, "MIN_SCANNER_CHARACTERS", minimum)
            results.append(summarize_batch(read_csv(data, LAYOUTS["zeek"])))
        assert results[0] == results[1], fragment
    assert 10 < sum(table is not None for table in tables) < len(tables)


def test_numbers_are_correctly_rounded():
    rng = random.Random(1)
    cells = [f"{rng.uniform(-1e9, 1e9) / 10 ** rng.randrange(9):.{rng.randrange(7)}f}" for _ in range(3000)]
    table = scan_table("".join(f"{cell}\n" for cell in cells).encode(), len(cells), ",", 1, {"x": 0}, ["x"])
    assert table["x"].to_pylist() == list(map(float, cells))
