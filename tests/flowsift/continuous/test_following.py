import gzip
import lzma
import random
import shutil
import zlib
from contextlib import suppress
from itertools import count

import pyarrow.parquet as pq
import pytest

from flowsift.connections.reading import read_flows
from flowsift.continuous import loop, reader, text_chunks
from flowsift.flow_store.storage import Storage
from flowsift.triage.manifest import get_detector_status, read_checkpoints
from tests.helpers import sensor_logs as logs
from tests.helpers.environment import find_executable
from tests.helpers.packet_factories import START_SECONDS, make_pcap, make_pcapng, make_udp_frame
from tests.helpers.sensor_logs import (
    append_text,
    assert_equals_batch_run,
    backdate_file,
    make_conn_line,
    make_conn_log,
    run_update,
)
from tests.helpers.stored_findings import read_stored_flows

LOG_FORMATS = {
    "conn.log": (logs.CONN_HEADER, make_conn_line),
    "dns.log": ("", logs.make_dns_line),
    "ssl.log": ("", logs.make_ssl_line),
    "vpc.log": (logs.AWS_HEADER, logs.make_aws_line),
    "eve.json": ("", logs.make_eve_line),
}


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SETTLE_SECONDS", 0)
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def compress_file(path, target):
    target.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def read_details(database):
    with database.read() as connection:
        return get_detector_status(connection).details


class LogWriter:
    def __init__(self, path, generator):
        self.path, self.generator, self.buffer, self.written_lines = path, generator, "", []
        self.header, self.make_line = LOG_FORMATS[path.name]
        self.indices = generator.sample(range(400), 400)  # records arrive in any order
        self.rotation_numbers = count(1)
        path.write_text(self.header)

    def write_lines(self):
        """The last write usually ends within a line."""
        lines = [self.make_line(self.indices.pop()) for _ in range(self.generator.randrange(5, 25))]
        self.written_lines += lines
        text = self.buffer + "".join(lines)
        end = len(text) - self.generator.randrange(40)
        append_text(self.path, text[:end])
        self.buffer = text[end:]

    def flush_buffer(self):
        append_text(self.path, self.buffer)
        self.buffer = ""

    def rotate_log(self):
        self.flush_buffer()
        target = self.path.with_name(f"{self.path.name}.{next(self.rotation_numbers)}")
        self.generator.choice([shutil.move, shutil.copy])(self.path, target)
        self.path.write_text(self.header)


@pytest.mark.parametrize("seed", range(2))
def test_random_writes_rotations_and_crashes_equal_one_batch_run(
    seed, directory, tmp_path, sqlite_database, monkeypatch
):
    generator = random.Random(seed)
    monkeypatch.setattr(text_chunks, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(loop, "TRANSACTION_ROWS", 60)
    writers = [LogWriter(directory / name, generator) for name in LOG_FORMATS]
    write_file, remaining_writes = Storage.write_file, [-1]

    def write_or_crash(*arguments):
        write_file(*arguments)
        remaining_writes[0] -= 1
        if remaining_writes[0] == 0:
            raise SimulatedCrash

    monkeypatch.setattr(Storage, "write_file", write_or_crash)
    for _ in range(5):
        for writer in generator.choices(writers, k=8):
            writer.write_lines()
            if generator.random() < 0.3:
                writer.rotate_log()
        for path in sorted(directory.glob("*.[0-9]")):
            if generator.random() < 0.4:
                compress_file(path, path.with_name(f"{path.name}.gz"))
        remaining_writes[0] = generator.choice([-1, generator.randrange(1, 12)])
        with suppress(SimulatedCrash):
            run_update(sqlite_database, directory)
    (tmp_path / "whole").mkdir()
    for writer in writers:
        writer.flush_buffer()
        (tmp_path / "whole" / writer.path.name).write_text(writer.header + "".join(writer.written_lines))
    remaining_writes[0] = -1
    run_update(sqlite_database, directory)
    flows = assert_equals_batch_run(sqlite_database, tmp_path / "whole")
    assert any(flow["domain"] for flow in flows)
    assert read_details(sqlite_database)["rejected_rows"] == 0


def test_late_names_rename_stored_flows(directory, sqlite_database):
    (directory / "conn.log").write_text(make_conn_log(range(200)))
    run_update(sqlite_database, directory / "conn.log")
    (directory / "dns.log").write_text("".join(map(logs.make_dns_line, range(1, 4))))
    (directory / "ssl.log").write_text(logs.make_ssl_line(5))
    run_update(sqlite_database, directory / "conn.log")
    flows = assert_equals_batch_run(sqlite_database, directory / "conn.log")
    assert {flow["domain"] for flow in flows} == {
        None,
        "n1.example",
        "n2.example",
        "n3.example",
        "tls.example",
    }


def test_zeek_archive_is_read_from_the_checkpoint(directory, tmp_path, sqlite_database):
    spool, archive = tmp_path / "spool", directory / "2027-01-07"
    spool.mkdir()
    archive.mkdir()
    (directory / "current").symlink_to(spool)
    (archive / "conn.08:00:00-09:00:00.log").write_text(make_conn_log(range(900, 910)))
    backdate_file(archive / "conn.08:00:00-09:00:00.log")
    (spool / "conn.log").write_text(make_conn_log(range(10)) + "not a record\n")
    assert run_update(sqlite_database, directory / "current").rejected_count == 1
    append_text(spool / "conn.log", make_conn_line(10))
    compress_file(spool / "conn.log", archive / "conn.09:00:00-10:00:00.log.gz")
    (spool / "conn.log").write_text(make_conn_log(range(11, 15)))
    assert run_update(sqlite_database, directory / "current").new_flow_count == 5
    assert read_details(sqlite_database)["rejected_rows"] == 1


def test_named_file_is_followed_through_copytruncate_with_a_hole(directory, sqlite_database):
    path = directory / "conn.log"
    path.write_text(make_conn_log(range(10)))
    run_update(sqlite_database, path)
    append_text(path, make_conn_line(10))
    shutil.copy(path, directory / "conn.log.1")
    path.write_text("\0" * path.stat().st_size + make_conn_log(range(11, 15)))
    assert run_update(sqlite_database, path).new_flow_count == 5


def test_last_line_without_newline_is_read_once_idle(directory, sqlite_database):
    path = directory / "vpc.log"
    path.write_text(logs.AWS_HEADER + "".join(map(logs.make_aws_line, (1, 3, 5))).rstrip())
    assert run_update(sqlite_database, path).new_flow_count == 2
    backdate_file(path)
    assert run_update(sqlite_database, path).new_flow_count == 1
    append_text(path, "\n")
    run_update(sqlite_database, path)
    assert_equals_batch_run(sqlite_database, path)


def test_incomplete_and_corrupt_files_do_not_stop_the_others(directory, tmp_path, sqlite_database):
    (tmp_path / "conn.log").write_text(make_conn_log(range(20)))
    pq.write_table(read_flows(tmp_path / "conn.log"), tmp_path / "flows.parquet")
    content = (tmp_path / "flows.parquet").read_bytes()
    (directory / "flows.parquet").write_bytes(content[:-50])
    (directory / "nfcapd.current.123").write_bytes(b"\x0c\xa5\x02\x00" + bytes(100))
    (directory / "notes.txt").write_text("rack,owner\n1,network\n2,storage\n")
    (directory / "dangling").symlink_to(tmp_path / "absent")
    (directory / "conn.log").write_text(make_conn_log(range(20, 25)))
    assert run_update(sqlite_database, directory).new_flow_count == 5
    (message,) = read_details(sqlite_database)["unreadable_files"]
    assert "flows.parquet: the Parquet file is truncated" in message
    (directory / "flows.parquet").write_bytes(content)
    run_update(sqlite_database, directory)
    assert len(read_stored_flows(sqlite_database)) == 25
    assert read_details(sqlite_database)["unreadable_files"] == []


def test_database_and_store_in_the_followed_directory_are_not_inputs(tmp_path, directory, sqlite_database):
    (directory / "conn.log").write_text(make_conn_log(range(5)))
    for _ in range(2):
        cycle = run_update(sqlite_database, tmp_path, tmp_path / "absent.log")
    with sqlite_database.read() as connection:
        keys = [key for key in read_checkpoints(connection) if key.startswith("file:")]
    assert [key.split(":", 2)[2] for key in keys] == [str(directory / "conn.log")]
    assert list(cycle.reader.file_errors.values()) == [f"{tmp_path}/absent.log: no such file or directory"]


@pytest.mark.parametrize("line", ["[" * 200_000, '{"event_type":', "\0\0\0"], ids=["nested", "cut", "nul"])
def test_bad_line_is_rejected_alone(line, directory, sqlite_database):
    path = directory / "eve.json"
    path.write_text(logs.make_eve_line(0))
    run_update(sqlite_database, path)
    append_text(path, f"{logs.make_eve_line(2)}{line}\n{logs.make_eve_line(4)}")
    cycle = run_update(sqlite_database, path)
    assert (cycle.new_flow_count, cycle.reader.file_errors) == (2, {})


def test_capture_is_read_once_idle_and_once_only(directory, sqlite_database):
    find_executable("nfpcapd")
    path = directory / "edge.pcap"
    path.write_bytes(make_pcap([make_udp_frame()] * 3))
    assert run_update(sqlite_database, directory).new_flow_count == 0
    backdate_file(path)
    assert run_update(sqlite_database, directory).new_flow_count == 1
    compress_file(path, directory / "edge.pcap.gz")
    run_update(sqlite_database, directory)
    assert_equals_batch_run(sqlite_database, directory)


def test_pcapng_files_with_equal_headers_and_tails_are_distinct(directory, sqlite_database):
    find_executable("nfpcapd")
    for index in range(3):
        path = directory / f"edge-{index}.pcapng"
        path.write_bytes(make_pcapng([make_udp_frame(1400)], start_seconds=START_SECONDS + 3600 * index))
        backdate_file(path)
    assert run_update(sqlite_database, directory).new_flow_count == 3
    with sqlite_database.read() as connection:
        positions = [value for key, value in read_checkpoints(connection).items() if key.startswith("file:")]
    assert len({position["head"] for position in positions}) == 3


def test_grown_pcapng_file_replaces_its_earlier_records(directory, sqlite_database):
    find_executable("nfpcapd")
    path = directory / "edge.pcapng"
    for packet_count in (1, 5):
        path.write_bytes(make_pcapng([make_udp_frame()] * packet_count))
        backdate_file(path)
        run_update(sqlite_database, directory)
    (flow,) = assert_equals_batch_run(sqlite_database, directory)
    assert flow["src_packets"] == 5


def test_grown_capture_replaces_its_earlier_records(directory, sqlite_database):
    find_executable("nfpcapd")
    path = directory / "edge.pcap"
    for packet_count in (3, 5):
        path.write_bytes(make_pcap([make_udp_frame()] * packet_count, interval_seconds=1))
        backdate_file(path)
        run_update(sqlite_database, directory)
    (flow,) = assert_equals_batch_run(sqlite_database, directory)
    assert flow["src_packets"] == 5


@pytest.mark.parametrize(
    ("module", "decompressor"), [(gzip, lambda: zlib.decompressobj(31)), (lzma, lzma.LZMADecompressor)]
)
def test_truncated_compressed_log_gives_its_complete_lines(module, decompressor, directory, sqlite_database):
    path, content = directory / "conn.log.z", module.compress(make_conn_log(range(600)).encode())
    path.write_bytes(truncated := content[: len(content) * 3 // 4])
    line_count = decompressor().decompress(truncated).count(b"\n") - logs.CONN_HEADER.count("\n")
    cycle = run_update(sqlite_database, directory)
    assert 0 < cycle.new_flow_count == line_count < 600
    assert "truncated after" in cycle.reader.file_errors[str(path)]
    path.write_bytes(content)
    cycle = run_update(sqlite_database, directory)
    assert (cycle.new_flow_count, cycle.reader.file_errors) == (600 - line_count, {})
