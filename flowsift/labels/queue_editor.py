"""Edit a queue file interactively. Every label and undo is saved immediately."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path

from flowsift.errors import FlowsiftError
from flowsift.labels.csv_file import LabelFile, LabelFileHeader, LabelFileRow
from flowsift.labels.flow_data import FLOW_DATA_COLUMN
from flowsift.labels.queue import QueueRow, check_parent_directory
from flowsift.labels.rules import read_label_rules
from flowsift.readers.text_stream import decode_text
from flowsift.runtime.csv_writer import encode_csv_rows
from flowsift.runtime.filesystem import write_atomically
from flowsift.schema.column_index import normalize_column_name


@dataclass
class QueueItem:
    queue_row: QueueRow
    record: LabelFileRow | None = None  # its row, if it was in the file when that was opened
    label: str = ""


class QueueEditor:
    """Preserves the file's other content, such as titles and notes."""

    def __init__(self, path: str) -> None:
        check_parent_directory(path)
        self.path = Path(path)
        if path == "-" or (self.path.exists() and not self.path.is_file()):
            raise FlowsiftError(f"answers cannot be saved in {path}; name a file")
        self.pending_items: list[QueueItem] = []
        self.labelled_items: list[QueueItem] = []
        self._saved_bytes = self._read_file()
        self._label_file = LabelFile.read(path) if self._saved_bytes else LabelFile(path, [])
        self.rules = list(read_label_rules(self._label_file)) if self._saved_bytes else []
        self._header = next(
            filter(None, (LabelFileHeader.from_cells(cells) for _, cells in self._label_file.rows[::-1])),
            None,
        )
        if self._saved_bytes:
            self._load_pending_items()

    @property
    def exists(self) -> bool:
        return bool(self._saved_bytes)

    def _load_pending_items(self) -> None:
        if not self._header or "fingerprint" not in self._header.positions:
            raise FlowsiftError(f"{self.path} is no queue; give it as --labels, and name another --output")
        try:
            decode_text(self._saved_bytes, errors="strict")
        except UnicodeError as error:
            raise FlowsiftError(
                f"saving {self.path} again would garble its text; save it as CSV UTF-8 first"
            ) from error
        fingerprint_lines = {rule.line for rule in self.rules if rule.fingerprint is not None}
        for record in self._label_file.iterate_rows():
            if record.line in fingerprint_lines and not record["label"]:
                record.cells.extend([""] * (len(record.header.names) - len(record.cells)))
                queue_row = dict(zip(map(str.strip, record.header.names), record.cells, strict=False))
                self.pending_items.append(
                    QueueItem(queue_row | {"fingerprint": record["fingerprint"]}, record)
                )

    def record_label(self, label: str) -> None:
        """Label the first pending item."""
        self.pending_items[0].label = label
        self.labelled_items.append(self.pending_items.pop(0))
        self._save_file()

    def undo_label(self) -> None:
        self.labelled_items[-1].label = ""
        self.pending_items.insert(0, self.labelled_items.pop())
        self._save_file()

    def _save_file(self) -> None:
        if self._read_file() != self._saved_bytes:
            raise FlowsiftError(
                f"another program has changed {self.path}, so your last key was not saved; "
                "run the command again to resume"
            )
        new_rows = []
        for item in (*self.labelled_items, *self.pending_items):
            if item.record:
                item.record.cells[item.record.header.positions["label"]] = item.label
            elif item.label:
                new_rows.append(item.queue_row | {"label": item.label})
        if not self._header:
            self._header = LabelFileHeader.from_cells(list(new_rows[0]))
            self._label_file.rows.append((1, list(new_rows[0])))
        assert self._header
        if new_rows and FLOW_DATA_COLUMN not in self._header.positions:
            self._add_flow_data_column(self._header)
        rows = [cells for _, cells in self._label_file.rows] + [
            _align_cells(self._header, row) for row in new_rows
        ]
        data = encode_csv_rows(rows, self._label_file.delimiter)
        if self._saved_bytes.startswith(BOM_UTF8):  # Excel needs it
            data = BOM_UTF8 + data
        with write_atomically(self.path) as file:
            file.write(data)
        self._saved_bytes = data

    def _add_flow_data_column(self, header: LabelFileHeader) -> None:
        """Add it after the longest row, which may have notes in unnamed columns."""
        index = header.positions[FLOW_DATA_COLUMN] = max(len(cells) for _, cells in self._label_file.rows)
        header.names.extend([*[""] * (index - len(header.names)), FLOW_DATA_COLUMN])

    def _read_file(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""


def _align_cells(header: LabelFileHeader, queue_row: QueueRow) -> list[str]:
    by_key = {normalize_column_name(name): cell for name, cell in queue_row.items()}
    cells = [by_key.get(normalize_column_name(name), "") for name in header.names]
    cells[header.positions["label"]] = queue_row["label"]
    return cells
