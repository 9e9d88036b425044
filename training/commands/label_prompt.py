"""Display one flow in the terminal and read its label from a key press."""

import shutil
import textwrap

import click

from flowsift.cli.output import print_message
from flowsift.errors import FlowsiftError
from flowsift.labels.queue import CONNECTION_COLUMN_NAMES, SUGGESTION_COLUMNS, QueueRow
from flowsift.labels.rules import validate_label
from flowsift.runtime.text import escape_control_characters
from flowsift.schema.class_names import resolve_class_name
from flowsift.schema.label_words import ATTACK, BENIGN, UNLABELLED
from flowsift.schema.layout import Layout

SKIP, UNDO, QUIT = "skip", "\0undo", "\0quit"
KEY_BINDINGS = {"b": BENIGN, "a": ATTACK, "s": SKIP, "u": UNDO, "q": QUIT}
REASON_DESCRIPTIONS = {
    "uncertain": "the model is unsure",
    "varied": "typical of its kind",
    "rare": "an outlier",
}
SENTENCE_COLUMNS = ("summary", "explanation")  # of a finding
NON_DETAIL_COLUMNS = {
    *SENTENCE_COLUMNS,
    *CONNECTION_COLUMN_NAMES.values(),
    *SUGGESTION_COLUMNS,
    "row",
    "label",
    "file",
    "uid",
    "fingerprint",
    "flow_data",
}
ZEEK_STATES = {
    "S0": "no reply",
    "S1": "never closed",
    "S2": "closed by the client only",
    "S3": "closed by the server only",
    "SF": "complete",
    "REJ": "rejected",
    "RSTO": "reset by the client",
    "RSTR": "reset by the server",
    "RSTOS0": "no reply, then reset",
    "OTH": "no handshake seen",
}
EMPTY_LAYOUT = Layout("", "", ())
NO_BREAK_SPACE = "\u00a0"


def normalize_label(label: str) -> str:
    return resolve_class_name(label, EMPTY_LAYOUT, "fine")


class LabelPrompt:
    def __init__(self, labels: list[str]) -> None:
        names = dict.fromkeys(map(normalize_label, labels))
        self.attacks = [name for name in names if name not in (BENIGN, ATTACK, UNLABELLED)]

    def read_label(self, queue_row: QueueRow, heading: str) -> str:
        """Return a label, SKIP, UNDO or QUIT."""
        guess = normalize_label(queue_row.get("guess", ""))
        numbered = {str(number): name for number, name in enumerate(self.attacks[:9], 1)}
        keys = KEY_BINDINGS | numbered | (dict.fromkeys("\r\n", guess) if guess else {})
        menu = [("b", "benign"), ("a", "attack"), *numbered.items(), ("n", "name an attack")]
        menu += [("enter", "take the guess")] * bool(guess) + [("s", "skip"), ("u", "undo"), ("q", "quit")]
        click.echo(f"\n{_format_flow(queue_row, heading)}", err=True)
        click.secho(_wrap_items([f"[{key}] {action}" for key, action in menu]), dim=True, err=True)
        while True:
            key = _read_key()
            if answer := self._read_class_name() if key == "n" else keys.get(key):
                return answer

    def _read_class_name(self) -> str:
        click.echo("  Name (blank to go back): ", nl=False, err=True)
        try:
            name = normalize_label(validate_label(_read_line()))
        except ValueError as error:
            print_message(f"  {error}. Press a key again.")
            return ""
        if name not in (*self.attacks, BENIGN, ATTACK, UNLABELLED):
            self.attacks.append(name)
        return name


def _read_key() -> str:
    try:
        return click.getchar().lower() or "q"
    except KeyboardInterrupt, EOFError:
        return "q"
    except OSError as error:
        raise FlowsiftError(
            "`flowsift label` needs a terminal; without one, fill in a queue from `flowsift suggest`"
        ) from error


def _read_line() -> str:
    """Read from the controlling terminal, because standard input may carry the logs."""
    try:
        with open("/dev/tty", errors="replace") as terminal:  # noqa: PTH123
            return terminal.readline().strip()
    except OSError:
        return input().strip()


def _format_flow(queue_row: QueueRow, heading: str) -> str:
    cells = {
        name: escape_control_characters(text)
        for name, text in queue_row.items()
        if text and name.isprintable()
    }
    endpoints = [
        _format_endpoint(cells.get(side), cells.get(f"{side}_port")) for side in ("source", "destination")
    ]
    headline = [cells.get("time"), " -> ".join(filter(None, endpoints)), cells.get("protocol")]
    if state := ZEEK_STATES.get(cells.get("conn_state", "")):
        cells["conn_state"] += f" ({state})"
    notes = [REASON_DESCRIPTIONS.get(cells.get("why", ""))]
    if (similar_count := cells.get("similar", "")).isdecimal():
        notes.append(
            "no other flow is like it"
            if similar_count == "1"
            else f"{int(similar_count):,} flows are like it"
        )
    if "guess" in cells:
        notes.append(f"guess: {click.style(cells['guess'], bold=True)} {cells.get('confidence', '')}")
    location = [cells.get("file"), cells.get("row") and f"row {cells['row']}", cells.get("uid")]
    lines = [
        f"{click.style(heading, bold=True)}  {click.style(', '.join(filter(None, location)), dim=True)}",
        click.style("  " + "  ".join(filter(None, headline)), fg="cyan") if any(headline) else "",
        *(_wrap_text(cells[name]) for name in SENTENCE_COLUMNS if name in cells),
        _wrap_items([f"{name} {text}" for name, text in cells.items() if name not in NON_DETAIL_COLUMNS]),
        "  " + "; ".join(filter(None, notes)) if any(notes) else "",
    ]
    return "\n".join(filter(None, lines))


def _format_endpoint(address: str | None, port: str | None) -> str:
    if not (address and port):
        return address or (f"port {port}" if port else "")
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _wrap_items(items: list[str]) -> str:
    return _wrap_text("   ".join(item.replace(" ", NO_BREAK_SPACE) for item in items))


def _wrap_text(text: str) -> str:
    width = max(shutil.get_terminal_size().columns - 3, 30)
    return textwrap.indent(textwrap.fill(text, width, break_on_hyphens=False), "  ").replace(
        NO_BREAK_SPACE, " "
    )
