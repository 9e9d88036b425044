import os
import pty
import select
import signal
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pytest

from flowsift.errors import FlowsiftError
from flowsift.labels.label_set import read_labels
from flowsift.labels.queue_editor import QueueEditor
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_csv, format_json_lines, write_file
from tests.helpers.one_directional_flows import list_aws_records, make_connections
from tests.helpers.queue_files import read_queue

CONTROLLING_TERMINAL_SCRIPT = (
    "import fcntl, runpy, termios; fcntl.ioctl(1, termios.TIOCSCTTY, 0); runpy.run_module('flowsift')"
)


class Terminal:
    def __init__(self, master):
        self.master, self.screen, self.read_offset = master, "", 0

    def wait_for_text(self, text):
        deadline = time.monotonic() + 120
        while text not in self.screen[self.read_offset :]:
            assert time.monotonic() < deadline, self.screen
            if select.select([self.master], [], [], 1)[0]:
                self.screen += os.read(self.master, 65536).decode()
        self.read_offset = self.screen.index(text, self.read_offset) + len(text)

    def press_key(self, key):
        """Wait until the prompt reads keys, because it discards earlier input."""
        self.wait_for_text("quit")
        deadline = time.monotonic() + 60
        while termios.tcgetattr(self.master)[3] & termios.ICANON:
            assert time.monotonic() < deadline, self.screen
            time.sleep(0.002)
        os.write(self.master, key.encode())


@contextmanager
def start_label_command(*arguments, stdin=None):
    master, slave = pty.openpty()
    command = [sys.executable, "-c", CONTROLLING_TERMINAL_SCRIPT, "label", *map(str, arguments)]
    streams = {"stdin": stdin or slave, "stdout": slave, "stderr": slave}
    with subprocess.Popen(command, **streams, start_new_session=True) as process:
        try:
            yield Terminal(master), process
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


@pytest.fixture
def queue(cli, tmp_path, zeek_log):
    path = tmp_path / "queue.csv"
    assert cli("suggest", zeek_log, "--count", 4, "--output", path).exit_code == 0
    return path


def read_answers(path):
    return [row["label"] for row in read_queue(path)]


def test_one_directional_records_are_labelled_as_connections(tmp_path):
    records, output = list_aws_records(make_connections()), tmp_path / "labels.csv"
    with start_label_command(write_file(tmp_path, format_csv(records)), "--output", output) as (
        terminal,
        process,
    ):
        terminal.wait_for_text("dst_bytes")
        for key in "bq":
            terminal.press_key(key)
        assert process.wait(60) == 0
    (answer,) = read_queue(output)
    assert (answer["label"], answer["source"]) == ("benign", records[int(answer["row"]) - 1]["srcaddr"])


def test_killed_session_keeps_its_answers_and_resumes(tmp_path, zeek_log):
    output = tmp_path / "labels.csv"
    with (
        zeek_log.open() as log,
        start_label_command("-", "--output", output, stdin=log) as (terminal, process),
    ):
        terminal.press_key("b")
        terminal.press_key("n")
        terminal.wait_for_text("Name")
        os.write(terminal.master, b"Port Scan\n")
        for key in "1sau":
            terminal.press_key(key)
        terminal.wait_for_text("3 labelled")
        process.send_signal(signal.SIGKILL)
    assert read_answers(output) == ["benign", "port-scan", "port-scan", "skip"]
    with start_label_command(zeek_log, "--output", output) as (terminal, process):
        terminal.wait_for_text("guess:")
        for key in "\r1\x03":
            terminal.press_key(key)
        terminal.wait_for_text("Next: flowsift train")
        assert process.wait(60) == 0
    rows = read_queue(output)
    assert [row["label"] for row in rows[4:]] == [rows[4]["guess"], "port-scan"]
    assert len({row["fingerprint"] for row in rows}) == 6


@pytest.mark.parametrize("method", ["auto", "entropy-dt"])
def test_each_round_uses_earlier_answers(cli, tmp_path, zeek_log, method):
    output = tmp_path / "labels.csv"
    result = cli("label", zeek_log, "--output", output, "--method", method, "--count", 45, input="bas" * 20)
    rows = read_queue(output)
    assert result.exit_code == 0 and len({row["fingerprint"] for row in rows}) == 45
    assert [bool(row["guess"]) for row in rows] == [False] * 20 + [True] * 25


def test_audit_answers_are_marked_as_audit(cli, tmp_path, zeek_log):
    output = tmp_path / "audit.csv"
    cli("label", zeek_log, "--output", output, "--audit", "--count", 25, input="b" * 30)
    assert [rule.audit for rule in read_labels([output]).rules] == [True] * 25


def test_spreadsheet_queue_is_labelled_without_its_logs(cli, queue):
    rows = [{"Note": "née; x"} | row for row in read_queue(queue)]
    rows[1]["label"] = "dos"
    queue.write_text("March review\n" + format_csv(rows, delimiter=";"), "utf-8-sig")
    result = cli("label", queue, input="ux1ubs1")
    assert "nothing more to ask" in result.stderr
    for row, label in zip(rows, ["benign", "dos", "skip", "dos"], strict=True):
        row["label"] = label
    assert queue.read_text("utf-8") == "\ufeffMarch review\n" + format_csv(rows, delimiter=";")


def test_external_edit_is_not_overwritten(queue):
    editor = QueueEditor(str(queue))
    editor.record_label("benign")
    queue.write_text(queue.read_text().replace("benign", "dos"))
    with pytest.raises(FlowsiftError, match="another program"):
        editor.record_label("benign")
    assert read_answers(queue) == ["dos", "", "", ""]


@pytest.mark.parametrize(
    "content",
    ["address,label\n10.0.0.1,dos\n", "fingerprint,label,note\nflow1-0000000000000001,,é\n".encode("cp1252")],
)
def test_file_that_cannot_be_saved_losslessly_is_rejected(cli, tmp_path, zeek_log, content):
    path = write_file(tmp_path, content)
    before = path.read_bytes()
    assert cli("label", zeek_log, "--output", path, input="b").exit_code == 1
    assert path.read_bytes() == before


def test_prompt_escapes_control_characters(cli, tmp_path):
    log = write_file(
        tmp_path, format_json_lines([flow | {"service": "\x1b]0;x\x07"} for flow in simulate_zeek_flows(5)])
    )
    result = cli("label", log, "--output", tmp_path / "labels.csv", input="q", color=True)
    assert r"\x1b]0" in result.stderr and "\x1b]" not in result.stderr


def test_missing_terminal_is_reported(queue):
    command = [sys.executable, "-m", "flowsift", "label", "--output", queue]
    result = subprocess.run(command, input="b", capture_output=True, text=True, start_new_session=True)
    assert result.returncode == 1 and "needs a terminal" in result.stderr
