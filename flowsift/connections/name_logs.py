"""Find and read the sources of names: Zeek's dns, ssl and http logs, and EVE's dns, tls and http events."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa
from xopen import xopen

from flowsift.connections.name_records import NameTables, parse_name_block
from flowsift.connections.names import NameIndex
from flowsift.errors import FlowsiftError, UnsupportedInputError
from flowsift.readers.blocks import InputBlock
from flowsift.readers.formats import split_file
from flowsift.readers.sources import InputFile, is_rereadable, open_binary
from flowsift.readers.text_stream import FORMAT_SNIFF_CHARACTERS, decode_text
from flowsift.runtime.parallel import map_in_order
from flowsift.schema.records import RECORD_SCHEMA, RecordType, conform_batch

logger = logging.getLogger(__name__)

# "conn" has flows that name logs describe, and "mixed" has both. "flows" get no names.
type LogRole = Literal["conn", "names", "mixed", "flows"]

# Such as `dns.log`, `site.conn.log.gz`, `open_ssl.01:00:00-02:00:00.log` and `conn_red_20240101.log`.
ZEEK_FILE_NAME = re.compile(
    r"(?P<prefix>.*?[._-])??(open_)?(?P<log>conn|dns|ssl|http)(_red|_long)?(\.|[_-]\d|$)"
)
ZEEK_NAME_COLUMN = re.compile(r'[\t",;](query|qtype|trans_id|server_name|cipher|resumed|trans_depth|host)\b')
ZEEK_FLOW_COLUMN = re.compile(r"conn_state|orig_pkts")
MIXED_LOG_KEY = re.compile(r'"(event_type|_path)"\s*:')


@dataclass(frozen=True)
class NameLogs:
    """The names of a set of files. Only the sensors that log names get them."""

    index: NameIndex | None = None
    paths: frozenset[str] = frozenset()  # the files that hold names and no flows
    named_paths: frozenset[str] = frozenset()  # the flow files that have a source of names
    resolved_paths: frozenset[str] = frozenset()  # those of which that source includes DNS

    def fill_names(self, records: pa.RecordBatch, path: str) -> pa.RecordBatch:
        if not self.index or path not in self.named_paths:
            return records
        records = conform_batch(records, RECORD_SCHEMA)
        # Before pairing, dst_ip may be the client.
        is_oriented = pa.scalar(RecordType.UNIDIRECTIONAL.value) not in records["record_type"].unique()
        return self.index.fill_names(records, use_dns=is_oriented and path in self.resolved_paths)


def find_name_logs(files: Sequence[InputFile]) -> NameLogs:
    paths = [file.path for file in files if is_rereadable(file.path)]
    conn_paths = [path for path in paths if _get_zeek_log(path) == "conn"]
    scopes = set(map(_get_scope, conn_paths))
    candidates = dict.fromkeys([*paths, *_list_siblings(conn_paths, paths)])
    log_paths = [
        path
        for path in candidates
        if _get_zeek_log(path) not in (None, "conn") and _get_scope(path) in scopes and _is_name_log(path)
    ]
    other_paths = set(paths).difference(log_paths)
    mixed_paths = [path for path in paths if path in other_paths and _is_mixed_log(path)]
    blocks = (item for path in (*log_paths, *mixed_paths) for item in _split_name_log(path))
    results = list(map_in_order(lambda item: (item[0], parse_name_block(item[1])), blocks))
    dns_answers = [tables.dns_answers for _, tables in results if tables.dns_answers is not None]
    server_names = [tables.server_names for _, tables in results if tables.server_names is not None]
    if not dns_answers and not server_names:
        return NameLogs(paths=frozenset(log_paths))
    index = NameIndex(*(pa.concat_tables(each) if each else None for each in (dns_answers, server_names)))
    flow_paths = frozenset([*conn_paths, *mixed_paths])
    return NameLogs(index, frozenset(log_paths), flow_paths, _select_resolved_paths(flow_paths, results))


def _select_resolved_paths(paths: Iterable[str], results: list[tuple[str, NameTables]]) -> frozenset[str]:
    scopes = {_get_scope(path) for path, tables in results if tables.dns_answers is not None}
    return frozenset(path for path in paths if _get_scope(path) in scopes)


def _get_zeek_log(path: str) -> str | None:
    match = ZEEK_FILE_NAME.match(Path(path).name)
    return match["log"] if match else None


def _get_scope(path: str) -> tuple[Path, str | None]:
    """Logs belong together if they have the same directory and file name prefix."""
    match = ZEEK_FILE_NAME.match(Path(path).name)
    return Path(path).parent, match["prefix"] if match else None


def _list_siblings(conn_paths: Sequence[str], listed_paths: Sequence[str]) -> Iterator[str]:
    listed = set(map(Path, listed_paths))
    for directory in sorted({Path(path).parent for path in conn_paths if "://" not in path}):
        with suppress(PermissionError):
            yield from (
                str(path) for path in sorted(directory.iterdir()) if path not in listed and path.is_file()
            )


def _read_prefix(path: str) -> str:
    # Each decompressor has its own exception types. The reader of the whole file reports the error.
    with suppress(Exception), open_binary(path) as file:
        return decode_text(xopen(file, "rb", threads=0).read(FORMAT_SNIFF_CHARACTERS))
    return ""


def classify_log(path: str, prefix: str) -> LogRole:
    """`prefix` is the start of the file's text."""
    log = _get_zeek_log(path)
    if log == "conn":  # it holds no other events, even if its records have `_path`
        return "conn"
    if log and "uid" in prefix and ZEEK_NAME_COLUMN.search(prefix) and not ZEEK_FLOW_COLUMN.search(prefix):
        return "names"
    return "mixed" if MIXED_LOG_KEY.search(prefix) else "flows"


def has_name_log_name(path: str, conn_path: str) -> bool:
    """Whether `path` is named like a dns, ssl or http log of the sensor that wrote `conn_path`."""
    return (
        _get_zeek_log(conn_path) == "conn"
        and _get_zeek_log(path) not in (None, "conn")
        and _get_scope(path)[1] == _get_scope(conn_path)[1]
    )


def get_scope_name(path: str) -> str:
    """Symlinks are resolved, so that Zeek's `logs/current` and its spool directory are one scope."""
    directory, prefix = _get_scope(path)
    return f"{directory if '://' in path else directory.resolve()}/{prefix or ''}"


def _is_name_log(path: str) -> bool:
    return classify_log(path, _read_prefix(path)) == "names"


def _is_mixed_log(path: str) -> bool:
    return _get_zeek_log(path) != "conn" and bool(MIXED_LOG_KEY.search(_read_prefix(path)))


def _split_name_log(path: str) -> Iterator[tuple[str, InputBlock]]:
    try:
        with open_binary(path) as file:
            yield from ((path, block) for block in split_file(file))
    except UnsupportedInputError:
        return
    except FlowsiftError as error:
        logger.warning(f"{path}: {error}. The names after that point are not used.")
