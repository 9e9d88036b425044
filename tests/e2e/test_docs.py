"""The manual's commands run as written, and its links resolve."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from flowsift.cli.main import main
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.servers import find_free_ports
from tests.helpers.environment import REPOSITORY_ROOT, find_executable
from tests.helpers.flow_factories import format_csv, format_json_lines, make_records, write_file
from tests.helpers.one_directional_flows import list_aws_records, make_connections
from tests.helpers.packet_factories import make_pcap, make_udp_frame

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]

# Blocks that build, benchmark, listen beyond loopback, or need another system or a database are only parsed.
SKIPPED_BLOCK_PATTERN = re.compile(
    r"^(make|python -m loadtests|locust) |0\.0\.0\.0|/opt/|--database", re.MULTILINE
)

# `serve` runs in the background, and `label` copies the simulation's labels instead of prompting.
SHELL_WRAPPER = """
flowsift() {
  case $1 in
  serve)
    "$(which flowsift)" "$@" &
    server=$!
    trap "kill $server; wait $server" EXIT
    until curl -sf localhost:$FLOWSIFT_PORT/readyz >&2; do kill -0 $server; sleep 0.2; done ;;
  label) cp answers.csv "$4" ;;
  *) command flowsift "$@" ;;
  esac
}
"""
TRAIN_COMMAND = "flowsift train {} --method entropy-dt --name {} >&2\n"
# Page -> (setup script, expected substring of stdout).
PAGE_CASES = {
    "README.md": ("", '"label":"portscan"'),
    "docs/input.md": ("", "UNSW-NB15"),
    "docs/training.md": ("", "ehms-ssrf"),
    "docs/scoring.md": ("", "'attack': True"),
    "docs/large-data.md": ("", "Stored kdd99"),
    "docs/models.md": (
        2 * TRAIN_COMMAND.format("labelled.log", "office")
        + "mkdir logs; cp conn.log logs; cp answers.csv incidents.csv\n",
        "office:",
    ),
    "docs/service.md": (TRAIN_COMMAND.format("kdd.json", "kdd"), '"model":"kdd:'),
    "docs/alerts.md": (
        TRAIN_COMMAND.format("labelled.log", "zeek") + "touch allow.toml\n",
        "intrusion_detection",
    ),
}


def extract_code_blocks(page, language):
    matches = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in matches if kind == language]


@pytest.fixture
def work_directory(tmp_path, data):
    flows = simulate_zeek_flows(3000)
    (tmp_path / "data").symlink_to(data.resolve())
    (tmp_path / "validation").mkdir()
    write_file(tmp_path / "validation", format_json_lines(simulate_zeek_flows(500, seed=1)))
    write_file(tmp_path, format_json_lines(flows), "labelled.log")
    write_file(
        tmp_path,
        "uid,label\n" + "".join(f"{flow['uid']},{flow['label']}\n" for flow in flows[:200]),
        "answers.csv",
    )
    write_file(
        tmp_path,
        format_json_lines({key: value for key, value in flow.items() if key != "label"} for flow in flows),
        "conn.log",
    )
    write_file(tmp_path, format_json_lines(flows[:500]), "conn.log.labeled")
    write_file(tmp_path, make_pcap([make_udp_frame(100)]), "incident.pcap")
    (tmp_path / "vpc-flow-logs").mkdir()
    write_file(tmp_path / "vpc-flow-logs", format_csv(list_aws_records(make_connections())))
    write_file(tmp_path, format_json_lines(make_records("kdd")), "kdd.json")
    write_file(tmp_path, json.dumps(make_records("kdd")[0]), "flow.json")
    return tmp_path


@pytest.mark.parametrize("name", PAGE_CASES)
def test_page_runs_as_written(name, work_directory, empty_store):
    find_executable("curl")
    find_executable("nfdump")
    prelude, expected = PAGE_CASES[name]
    (port,) = find_free_ports(1)
    script = "".join(
        text
        for text in extract_code_blocks(REPOSITORY_ROOT / name, "sh")
        if not SKIPPED_BLOCK_PATTERN.search(text)
    )
    for code in extract_code_blocks(REPOSITORY_ROOT / name, "python"):
        script += "" if "tritonclient" in code else f"python -c {shlex.quote(code)}\n"
    script = script.replace(":3000", f":{port}").replace("/srv/", f"{work_directory}/")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "FLOWSIFT_PORT": str(port), "FLOWSIFT_GRPC_PORT": "0"}
    result = subprocess.run(
        ["bash", "-ec", SHELL_WRAPPER + prelude + script],
        cwd=work_directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_option_exists(page):
    for line in re.findall(
        r"(?:^|[`|] ?)flowsift ([a-z][^`|>#\n]*)",
        "".join(extract_code_blocks(page, "sh") + extract_code_blocks(page, "")),
        re.M,
    ):
        command, arguments = main, line.split()
        while isinstance(command, click.Group):
            command = command.get_command(None, arguments.pop(0))
        assert command, line
        known_options = {
            option for parameter in command.get_params(click.Context(command)) for option in parameter.opts
        }
        assert {argument for argument in arguments if argument.startswith("--")} <= known_options, line


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY_ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_documentation_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
