import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.errors import FlowsiftError
from flowsift.readers.layout_detection import is_queue_file
from tests.helpers.flow_factories import format_csv, format_json_lines, write_file
from tests.helpers.label_files import FINGERPRINTS, FLOWS, QUEUE, apply_label_files

EXPECTED_LABELS = {3: "benign", 20: "port-scan", 77: "attack"}


SAVED_QUEUES = {
    "unmodified": format_csv(QUEUE),
    "sorted": format_csv(QUEUE[::-1]),
    "semicolons": format_csv(QUEUE, delimiter=";", lineterminator="\r\n").replace("0.5", "0,5"),
    "ambiguous numbers": format_csv(QUEUE, delimiter=";").replace("0.5", "1.500"),
    "sep line": "sep=;\n" + format_csv(QUEUE, delimiter=";"),
    "utf-16": format_csv(QUEUE, delimiter="\t").encode("utf-16"),
    "bom and quotes": format_csv(QUEUE, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "cp1252 note": format_csv([row | {"note": "voilà"} for row in QUEUE]).encode("cp1252"),
    "multi-line note": format_csv([{"note": 'one, "two"\nthree'} | row for row in QUEUE]),
    "two columns": format_csv(
        [{"Fingerprint": r["fingerprint"].upper(), " LABEL ": r["label"]} for r in QUEUE]
    ),
    "title and blank rows": "March review,,,,\n\n" + format_csv(QUEUE).replace("\n", "\n,,,,\n"),
    "concatenated": format_csv(QUEUE[:2]) + format_csv([dict(reversed(row.items())) for row in QUEUE[2:]]),
    "no trailing newline": format_csv(QUEUE).rstrip(),
}


@pytest.mark.parametrize("variant", SAVED_QUEUES)
def test_queue_is_read_in_every_saved_format(tmp_path, variant):
    assert apply_label_files(tmp_path, SAVED_QUEUES[variant]) == (EXPECTED_LABELS, "")


@pytest.mark.parametrize("variant", SAVED_QUEUES)
def test_saved_queue_is_recognized(tmp_path, variant):
    assert is_queue_file(str(write_file(tmp_path, SAVED_QUEUES[variant])))


def test_log_with_fingerprint_text_is_not_a_queue(tmp_path):
    flows = [flow | {"fingerprint": "ab:cd", "note": FINGERPRINTS[0]} for flow in FLOWS]
    assert not is_queue_file(str(write_file(tmp_path, format_json_lines(flows))))


def format_queue_without(*columns):
    return format_csv([{name: cell for name, cell in row.items() if name not in columns} for row in QUEUE])


INVALID_FILES = {
    "its fingerprint column": format_queue_without("fingerprint"),
    "label and fingerprint columns": format_queue_without("label"),
    "line 6: the fingerprint is missing or damaged": format_csv(QUEUE)[:-5],
    "line 2: a later release": format_csv(QUEUE).replace("flow1-", "flow2-"),
    "line 2: column 'src_port' is '5000'": "address,src_port,start,end,label\n10.0.0.1,5000,,,dos\n",
    "line 2: column 'TZ' is 'CET'": "address,start,end,TZ,label\n10.0.0.1,2024-01-01,,CET,dos\n",
    "line 2: '#4411' in column 'ticket'": "ticket,address,label\n#4411,10.0.0.1,dos\n",
    "two label columns": format_csv([row | {"Label": "benign"} for row in QUEUE]),
    "line 4: .*quotation marks": format_csv(QUEUE).replace("Port", '"Port'),
    "save a workbook as CSV": b"PK\x03\x04\0\0",
    "does not specify which flows": "a,b\n1,2\n",
    "regardless of the column 'when'": "address,when,label\n10.0.0.1,2024-01-01,dos\n",
    "line 2: 'example' is no address": "address,label\nexample,dos\n",
    "line 2: the row names no flow": "address,start,end,label\n,2024-01-01,,dos\n",
    "the end is before the start": "address,start,end,label\n10.0.0.1,2024-02-01,2024-01-01,dos\n",
    "'80-90' is no port": "address,port,label\n10.0.0.1,80-90,dos\n",
    "more cells than the header": "address,label\n10.0.0.1,not,benign\n",
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_label_file_is_rejected(tmp_path, message):
    with pytest.raises(FlowsiftError, match=message):
        apply_label_files(tmp_path, INVALID_FILES[message])


@given(st.lists(st.sampled_from([*'",;\t\n\r\0#', "label", "uid", "address", "start", "::1", "1e999", "x"])))
def test_any_text_is_read_or_rejected(tmp_path, tokens):
    try:
        labels, _ = apply_label_files(tmp_path, "address,start,end,label\n" + "".join(tokens))
    except FlowsiftError as error:
        assert "0.csv" in str(error)
    else:
        assert not labels
