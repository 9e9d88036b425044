"""The `flow_data` cell of a queue row: a flow's input values, so that its label outlives its log.

Version 1 is `data1-`, then gzip-compressed JSON in unpadded URL-safe Base64. A spreadsheet neither reformats
nor evaluates such text, and gzip's CRC detects edits and truncation. Stored label files depend on this form.
"""

import base64
import zlib

import msgspec

FLOW_DATA_COLUMN = "flow_data"
PREFIX = "data1-"
MAX_CELL_LENGTH = 32_767  # Excel truncates longer cells
MAX_JSON_BYTES = 1 << 20
GZIP_WINDOW_BITS = 31


class TableColumns(msgspec.Struct, frozen=True):
    """The inferred layout of a generic table. Its other columns in `EmbeddedFlow.values` are numeric."""

    text: tuple[str, ...]
    identifiers: tuple[str, ...]
    roles: dict[str, str]  # column by role


class EmbeddedFlow(msgspec.Struct, frozen=True, omit_defaults=True):
    fingerprint: int  # detects a cell that was moved to another row
    row: int  # distinguishes an audit's draws of equal flows from copies of one draw
    layout: str
    values: dict[str, float | str | None]  # by the layout's column names; inputs of features, not features
    table: TableColumns | None = None


def encode_flow_data(flow: EmbeddedFlow) -> str:
    """Return "" if `flow` exceeds MAX_JSON_BYTES or MAX_CELL_LENGTH."""
    data = msgspec.json.encode(flow)
    cell = PREFIX + base64.urlsafe_b64encode(zlib.compress(data, 9, GZIP_WINDOW_BITS)).decode().rstrip("=")
    return cell if len(data) <= MAX_JSON_BYTES and len(cell) <= MAX_CELL_LENGTH else ""


def decode_flow_data(cell: str) -> EmbeddedFlow:
    """Raises ValueError unless `cell` is a complete result of `encode_flow_data`."""
    if not cell.startswith(PREFIX):
        raise ValueError(f"it starts with {cell[:12]!r}; expected {PREFIX!r}")
    decompressor = zlib.decompressobj(GZIP_WINDOW_BITS)
    try:
        compressed = base64.urlsafe_b64decode(
            cell.removeprefix(PREFIX) + "=" * ((len(PREFIX) - len(cell)) % 4)
        )
        data = decompressor.decompress(compressed, MAX_JSON_BYTES + 1)
        if not decompressor.eof:
            raise EOFError
        return msgspec.json.decode(data, type=EmbeddedFlow)
    except (ValueError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise ValueError("it was edited or truncated") from error
