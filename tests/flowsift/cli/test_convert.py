import json

import pytest
from click.testing import CliRunner

from flowsift import read_flows
from flowsift.cli.main import main
from tests.helpers.flow_factories import format_json_lines, format_zeek_log, make_records, write_file
from tests.helpers.sensor_records import make_conn

EXTENSIONS = ["jsonl", "csv", "parquet"]


def invoke_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def conn_log(tmp_path):
    records = [*make_records("zeek"), make_conn(), make_conn(proto="icmp", ts="-")]
    return write_file(tmp_path, format_zeek_log(records), "conn.log")


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_output_reads_back_and_is_replaceable(conn_log, extension):
    output = conn_log.with_name(f"flows.{extension}")
    assert [invoke_command("convert", conn_log, "-o", output).exit_code for _ in range(2)] == [0, 0]
    assert read_flows(output) == read_flows(conn_log)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_other_log_is_not_replaced(conn_log, extension):
    content = format_json_lines([make_conn()])
    output = write_file(conn_log.parent, content, f"other.{extension}")
    result = invoke_command("convert", conn_log, "-o", output)
    assert (result.exit_code, output.read_text()) == (1, content)


def test_rejected_row_sets_the_exit_code(tmp_path):
    result = invoke_command(
        "convert", write_file(tmp_path, format_zeek_log([make_conn(orig_pkts=-1), make_conn()]))
    )
    assert result.exit_code == 1
    assert json.loads(result.stdout)["start_time"] == "2023-11-14T22:13:20.123456Z"


def test_inspect_shows_traffic(conn_log):
    traffic = json.loads(invoke_command("inspect", conn_log, "--json").stdout)["traffic"]
    assert (traffic["connections"], list(traffic["blind_spots"])) == (62, ["no_clock"])
    assert traffic["busiest_sources"][0]["src_ip"] in invoke_command("inspect", conn_log).stdout
