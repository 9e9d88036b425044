"""Equivalent files in different formats yield the same flows."""

import bz2
import gzip
import io
import json
import lzma
import re

import pyarrow as pa
import pyarrow.parquet
import pytest

from flowsift.layouts.registry import LAYOUTS
from flowsift.readers import text_stream
from tests.helpers.flow_factories import (
    ReadResult,
    flatten_record,
    format_csv,
    format_json_lines,
    format_zeek_log,
    make_records,
    simulate_spreadsheet_export,
    write_file,
)


def encode_parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_struct_array(pa.array(rows)), buffer, row_group_size=7)
    return buffer.getvalue()


def format_with_repeated_header(rows):
    header, *lines = format_csv(rows).splitlines(keepends=True)
    return "".join([header, *lines[:9], header, *lines[9:]])


def format_with_decimal_commas(rows):
    def use_decimal_comma(value):
        return str(value).replace(".", ",") if isinstance(value, float) else value

    return format_csv(
        [{key: use_decimal_comma(value) for key, value in flatten_record(row).items()} for row in rows],
        delimiter=";",
    )


FORMATS = {
    "csv": format_csv,
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "all quoted": lambda rows: format_csv(rows, quoting=1),
    "decimal commas": format_with_decimal_commas,
    "bom and crlf": lambda rows: format_csv(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "utf-16": lambda rows: format_csv(rows).encode("utf-16"),
    "no final newline": lambda rows: format_csv(rows).rstrip(),
    "title and blank rows": lambda rows: (
        "Flows of March\n\n" + format_csv(rows).replace("\n", "\n\n") + ",,,\n"
    ),
    "spaces after commas": lambda rows: format_csv(rows).replace(",", ", "),
    "header repeated": format_with_repeated_header,
    "columns reversed": lambda rows: format_csv([dict(reversed(row.items())) for row in rows]),
    "names in capitals": lambda rows: format_csv(
        [{k.upper(): v for k, v in flatten_record(row).items()} for row in rows]
    ),
    "a note with line breaks": lambda rows: format_csv([{"note": 'a "b",\nc', **row} for row in rows]),
    "gzip": lambda rows: gzip.compress(format_csv(rows).encode()),
    "bzip2": lambda rows: bz2.compress(format_csv(rows).encode()),
    "xz": lambda rows: lzma.compress(format_csv(rows).encode()),
    "zstd": lambda rows: pa.compress(format_csv(rows).encode(), "zstd", asbytes=True),
    "parquet": encode_parquet,
    "json array": json.dumps,
    "json indented": lambda rows: json.dumps(rows, indent=2),
    "json objects indented": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "json strings": lambda rows: format_json_lines(
        {k: str(v) for k, v in flatten_record(row).items()} for row in rows
    ),
}


# The other layouts need real addresses, times or ids, which `make_records` does not generate.
FEATURE_LAYOUTS = [name for name, each in LAYOUTS.items() if not each.exact_signatures and name != "finding"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("layout", FEATURE_LAYOUTS)
def test_all_formats_yield_equal_features_and_labels(tmp_path, layout, form):
    rows = make_records(layout)
    clean, other = (
        ReadResult(write_file(tmp_path, format_json_lines(rows))),
        ReadResult(write_file(tmp_path, FORMATS[form](rows))),
    )
    assert (other.layout.name, other.errors, other.rows) == (layout, {}, len(rows))
    assert other.keys == clean.keys
    assert other.resolve_labels() == clean.resolve_labels()


@pytest.mark.parametrize(
    "form", ["csv", "header repeated", "a note with line breaks", "json indented", "utf-16"]
)
def test_results_are_independent_of_block_size(tmp_path, monkeypatch, form):
    path = write_file(tmp_path, FORMATS[form](make_records("zeek", 300)))
    whole = ReadResult(path)
    monkeypatch.setattr(text_stream, "BLOCK_SIZE", 2501)
    pieces = ReadResult(path)
    assert len(pieces.batches) > 10
    assert (pieces.keys, pieces.errors) == (whole.keys, {})
    assert pieces.batches[-1].first_row + len(pieces.batches[-1]) == 301


def test_headerless_and_arff_kdd_files_are_read(tmp_path):
    rows = make_records("kdd")
    expected = ReadResult(write_file(tmp_path, format_csv(rows))).keys
    body = format_csv(rows, header=False)
    arff = "% made up\n@relation 'r'\n" + "".join(f"@attribute '{name}' real\n" for name in rows[0])
    unlabelled = re.sub(",[a-z]+\n", "\n", body)
    for text in [
        body,
        body.replace("\n", ".\n"),
        body.replace("\n", ",21\n"),
        unlabelled,
        f"{arff}@data\n{body}",
    ]:
        assert ReadResult(write_file(tmp_path, text)).keys == expected


def test_zeek_log_variants_are_read(tmp_path):
    rows = make_records("zeek")
    expected = ReadResult(write_file(tmp_path, format_json_lines(rows)))
    names = LAYOUTS["zeek"].headerless[-1]
    logs = {
        "plain": format_zeek_log(rows),
        "no #fields line": format_zeek_log(rows, header=False),
        "extra fields": format_zeek_log(rows, ("vlan", *names, "orig_l2_addr")),
        "two logs with other fields": format_zeek_log(rows[:20])
        + format_zeek_log(rows[20:], ("vlan", *names[::-1])),
        "another separator": format_zeek_log(rows).replace("\t", " "),
        "a title above": "Sensor 3, March\n\n" + format_zeek_log(rows),
        "saved with tabs": simulate_spreadsheet_export(format_zeek_log(rows), "\t"),
        "saved with commas": simulate_spreadsheet_export(format_zeek_log(rows), ","),
        "saved with quotes": simulate_spreadsheet_export(format_zeek_log(rows), "\t", quoting=1),
        "saved with decimal commas": re.sub(
            r"(;\d+)\.(?=\d+(e-\d+)?;)",
            r"\1,",
            simulate_spreadsheet_export(format_zeek_log(rows, names[1:]), ";"),
        ),
        "labels after spaces": re.sub(r"\t([^\t]*)\t([^\t\n]*)\n", r"   \1   \2\n", format_zeek_log(rows)),
    }
    for name, log in logs.items():
        read = ReadResult(write_file(tmp_path, log))
        assert (read.keys, read.resolve_labels(), read.errors) == (
            expected.keys,
            expected.resolve_labels(),
            {},
        ), name


def test_zeek_json_with_more_decimals_and_nested_keys_equals_tsv(tmp_path):
    rows = make_records("zeek")
    nested = [
        {key: value for key, value in row.items() if not key.startswith("id.")}
        | {"id": {key[3:]: value for key, value in row.items() if key.startswith("id.")}}
        | {"duration": row["duration"] + 2e-7}
        for row in rows
    ]
    assert (
        ReadResult(write_file(tmp_path, format_json_lines(nested))).keys
        == ReadResult(write_file(tmp_path, format_zeek_log(rows))).keys
    )
