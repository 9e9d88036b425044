import gzip
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet

from flowsift.readers import read_progress, text_stream
from tests.helpers.flow_factories import ReadResult, format_json_lines, make_records, write_file


def test_progress_adds_up_to_the_stored_size_of_all_files(tmp_path, monkeypatch):
    records = make_records("zeek", 500)
    write_file(tmp_path, format_json_lines(records), "a.json")
    write_file(tmp_path, gzip.compress(format_json_lines(records).encode()), "b.json.gz")
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), tmp_path / "c.parquet")
    write_file(tmp_path, "Not a flow file.\n", "d.txt")
    totals, increments = [], []

    @contextmanager
    def record_progress(description, total):
        totals.append(total)
        yield increments.append

    monkeypatch.setattr(text_stream, "BLOCK_SIZE", 20_000)
    monkeypatch.setattr(read_progress, "track_progress", record_progress)
    monkeypatch.setattr(read_progress, "is_progress_shown", lambda: True)
    assert ReadResult(tmp_path).rows == 1500
    assert totals == [sum(increments)] == [sum(path.stat().st_size for path in tmp_path.iterdir())]
    assert 0 < increments[0] < (tmp_path / "a.json").stat().st_size
