"""Every input row is scored, rejected or counted as skipped."""

import os
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError
from flowsift.features.extraction import extract_features
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import text_stream
from flowsift.readers.csv_parser import read_csv
from flowsift.readers.partitions import read_batches
from flowsift.readers.sources import list_files
from tests.helpers.flow_factories import (
    ReadResult,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    write_file,
)

FLOWS = make_records("zeek", 12)
QUERY = {"ts": 1.5, "uid": "C1", "id.resp_p": 53, "proto": "udp", "query": "example.org"}


def format_dns_log(row_count):
    return format_zeek_log([QUERY] * row_count, list(QUERY)).replace("#path\tconn", "#path\tdns")


def list_outcomes(batches):
    return [
        "skipped" if row in flows.skipped else "rejected" if row in flows.errors else key
        for flows in batches
        for row, key in enumerate(extract_features(flows).compute_row_hashes().tolist())
    ]


@pytest.mark.parametrize("name", ["cicflowmeter", "kdd", "unsw-nb15", "zeek"])
@settings(max_examples=15)
@example(header_index=25, damaged={0})
@given(header_index=st.integers(0, 30), damaged=st.sets(st.integers(0, 29), max_size=4))
def test_every_row_is_read_or_rejected_wherever_the_header_is(tmp_path, name, header_index, damaged):
    header, *lines = format_csv(make_records(name, 30)).splitlines()
    expected = list_outcomes(read_batches([write_file(tmp_path, "\n".join([header, *lines]))]))
    for index in damaged:
        lines[index], expected[index] = lines[index] + ",1,2", "rejected"
    lines.insert(header_index, header)
    assert (
        list_outcomes(read_batches([write_file(tmp_path, "\n".join(["Exported flows", *lines]))])) == expected
    )


def test_header_below_the_sniffed_lines_is_handled(tmp_path):
    header, *lines = format_csv(make_records("cicflowmeter", 300)).splitlines()
    expected = ReadResult(write_file(tmp_path, "\n".join([header, *lines]))).keys
    assert ReadResult(write_file(tmp_path, "\n".join([*lines[:290], header, *lines[290:]]))).keys == expected


def test_split_file_part_is_not_skipped(tmp_path):
    write_file(tmp_path, format_csv(make_records("cicflowmeter", 5)), "xaa")
    write_file(tmp_path, format_csv(make_records("cicflowmeter", 5), header=False), "xab")
    with pytest.raises(FlowsiftError, match=r"xab: .*add a header row"):
        ReadResult(tmp_path, layout=LAYOUTS["cicflowmeter"])


def test_a_snapshot_section_in_a_request_does_not_affect_the_next():
    text = format_zeek_log(FLOWS[:2]).replace("#path\tconn", "#path\topen_conn") + format_zeek_log(FLOWS)
    flows = read_csv(text.encode(), LAYOUTS["zeek"])
    assert (list(flows.skipped), len(flows.valid_rows)) == ([0, 1], len(FLOWS))


@given(data=st.data())
def test_a_shuffled_zeek_log_keeps_every_row(tmp_path, data):
    log = format_zeek_log(FLOWS, LAYOUTS["zeek"].headerless[0][::-1])
    expected = sorted(ReadResult(write_file(tmp_path, log)).keys)
    read = ReadResult(write_file(tmp_path, "\n".join(data.draw(st.permutations(log.splitlines())))))
    assert (sorted(read.keys), read.errors) == (expected, {})


@settings(max_examples=20)
@given(
    dns_counts=st.lists(st.integers(0, 3), min_size=3, max_size=3),
    block_bytes=st.integers(600, 3000),
    layout=st.sampled_from([None, LAYOUTS["zeek"]]),
)
def test_rows_of_other_zeek_logs_are_skipped_in_order(tmp_path, dns_counts, block_bytes, layout):
    keys = list_outcomes(read_batches([write_file(tmp_path, format_zeek_log(FLOWS))]))
    first, middle, last = map(format_dns_log, dns_counts)
    text = first + format_zeek_log(FLOWS[:5]) + middle + format_zeek_log(FLOWS[5:]) + last
    first, middle, last = (["skipped"] * count for count in dns_counts)
    expected = first + keys[:5] + middle + keys[5:] + last
    assert list_outcomes([read_csv(text.encode(), LAYOUTS["zeek"])]) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_stream, "BLOCK_SIZE", block_bytes)
        assert list_outcomes(read_batches([write_file(tmp_path, text).parent], layout)) == expected


@pytest.mark.parametrize("write", [format_zeek_log, format_json_lines, format_csv])
@pytest.mark.parametrize("nul_count", [1, 3, text_stream.READ_SIZE + 1, 20 << 20])
def test_leading_nuls_are_ignored(tmp_path, write, nul_count):
    expected = ReadResult(write_file(tmp_path, write(FLOWS))).keys
    assert ReadResult(write_file(tmp_path, "\0" * nul_count + write(FLOWS))).keys == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_documented_encodings_are_decoded(tmp_path, encoding):
    expected = ReadResult(write_file(tmp_path, format_csv(FLOWS))).keys
    assert ReadResult(write_file(tmp_path, format_csv(FLOWS).encode(encoding))).keys == expected


def test_a_zeek_log_with_expanded_tabs_is_an_error_in_a_directory_too(tmp_path):
    write_file(tmp_path, format_zeek_log(FLOWS), "a.log")
    write_file(tmp_path, format_zeek_log(FLOWS).expandtabs(), "b.log")
    with pytest.raises(FlowsiftError, match=r"b\.log: .*spaces, expected tabs"):
        ReadResult(tmp_path)


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_symlinks_are_followed_and_each_file_is_listed_once(tmp_path, scheme):
    logs, spool = tmp_path / "logs", tmp_path / "spool"
    for directory in (logs / "day", spool):
        directory.mkdir(parents=True)
        write_file(directory, "", "conn.log")
    write_file(tmp_path, "", "outside.log")
    links = {"current": spool, "alias": logs / "day", "day/cycle": logs, "parent": tmp_path}
    for name, target in (links | {"a.log": logs / "day/conn.log"}).items():
        (logs / name).symlink_to(target)
    expected = [(f"{scheme}{logs}/{name}/conn.log", True) for name in ("current", "day")]
    assert list_files([f"{scheme}{logs}", spool]) == expected


def test_a_dangling_symlink_is_an_error(tmp_path):
    write_file(tmp_path, format_zeek_log(FLOWS))
    (tmp_path / "current").symlink_to("unmounted")
    with pytest.raises(FlowsiftError, match=r"cannot read .*current"):
        list_files([tmp_path])


@pytest.mark.parametrize("name", ["day", "day/conn.log"])
def test_an_unreadable_path_is_an_error(tmp_path, monkeypatch, name):
    (tmp_path / "day").mkdir()
    for directory in (tmp_path, tmp_path / "day"):
        write_file(directory, format_zeek_log(FLOWS), "conn.log")
    expected_rows = ReadResult(tmp_path).rows
    (tmp_path / name).chmod(0)

    def deny_access(method):
        def call_method(path, *arguments, **options):
            if path == tmp_path / name:
                raise PermissionError(13, os.strerror(13), str(path))
            return method(path, *arguments, **options)

        return call_method

    if os.geteuid() == 0:  # permissions do not bind root
        monkeypatch.setattr(Path, "iterdir", deny_access(Path.iterdir))
        monkeypatch.setattr(Path, "open", deny_access(Path.open))
    assert expected_rows == 2 * len(FLOWS)
    with pytest.raises((FlowsiftError, PermissionError), match=name):
        ReadResult(tmp_path)
    (tmp_path / name).chmod(0o700)
