"""Parse DNS answers and server names from one block of a Zeek or EVE log."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.connections.names import DNS_ANSWER_SCHEMA, SERVER_NAME_SCHEMA
from flowsift.readers.blocks import InputBlock
from flowsift.readers.json_decoding import DECODE_ERRORS
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.parsing import RawColumn, parse_strings
from flowsift.schema.record_mapping import normalize_addresses
from flowsift.schema.timestamps import parse_times

NAME_KEY_PATTERN = r'"(?:answers|grouped|rdata|server_name|sni|hostname|trans_depth)"'
DNS_KEY_PATTERN = r'"(?:rrname|trans_id|query)"'
ZEEK_NAME_LAYOUT = Layout(
    name="zeek-names",
    title="Zeek dns.log, ssl.log or http.log",
    fields=parse_field_specs("id.orig_p", optional=True),  # the fast CSV path needs a numeric field
    sparse=True,
    identifiers=parse_field_specs("ts uid id.orig_h query answers server_name host", text=True),
)


class NameTables(NamedTuple):
    dns_answers: pa.Table | None = None  # None unless the block has DNS records, answered or not
    server_names: pa.Table | None = None


class _EveDetails(msgspec.Struct, gc=False):
    """The `dns`, `tls` or `http` object of an event, or one of its queries or answers."""

    rrname: str | None = None
    rdata: Any = None
    queries: list[_EveDetails] = []
    answers: list[_EveDetails] = []
    grouped: dict[str, list[Any]] = {}
    sni: str | None = None
    hostname: str | None = None


class _NameRecord(msgspec.Struct, gc=False):
    # Zeek
    ts: float | str | None = None
    uid: str | None = None
    client_ip: str | None = msgspec.field(default=None, name="id.orig_h")
    query: str | None = None
    answers: list[str] = []
    server_name: str | None = None
    host: Any = None  # also the sensor's name in EVE, and a shipper's object
    trans_depth: int | None = None  # marks http.log
    # EVE
    timestamp: str | None = None
    flow_id: int | str | None = None
    src_ip: str | None = None
    dest_ip: str | None = None
    src_port: int | None = None
    dns: _EveDetails | None = None
    tls: _EveDetails | None = None
    quic: _EveDetails | None = None
    http: _EveDetails | None = None


_decoder = msgspec.json.Decoder(_NameRecord)


def parse_name_block(block: InputBlock) -> NameTables:
    """Invalid records are ignored: they cost a name, and no flow."""
    if block.is_sparse:
        return _parse_json_lines(block.get_sensor_text() or "")
    flows = block.read(ZEEK_NAME_LAYOUT)
    get_column = flows.get_string_column
    if "answers" in flows.columns:
        answers = pc.split_pattern(get_column("answers"), ",")
        return NameTables(
            _build_answers(get_column("ts"), get_column("id.orig_h"), answers, get_column("query"))
        )
    domains = pc.coalesce(get_column("server_name"), get_column("host"))
    return NameTables(None, pa.table([get_column("uid"), domains], SERVER_NAME_SCHEMA).drop_null())


def _parse_json_lines(text: str) -> NameTables:
    answers: list[tuple[Any, ...]] = []
    names: list[tuple[str, str]] = []
    lines = pc.split_pattern(pa.array([text], pa.large_string()), "\n").values
    lines = _filter_lines(lines, f"{NAME_KEY_PATTERN}|{DNS_KEY_PATTERN}")
    for record in _decode_name_records(_filter_lines(lines, NAME_KEY_PATTERN)):
        if dns := record.dns:
            grouped = [*dns.grouped.get("A", ()), *dns.grouped.get("AAAA", ())]
            values = grouped or [each.rdata for each in (dns, *dns.answers)]
            # Some Suricata versions log an answer in the direction of its packet, and others of its flow.
            client_ip = record.dest_ip if record.src_port == 53 else record.src_ip
            query = dns.queries[0].rrname if dns.queries else dns.rrname
            answers.append(
                (record.timestamp, client_ip, [each for each in values if type(each) is str], query)
            )
        elif record.answers:
            answers.append((record.ts, record.client_ip, record.answers, record.query))
        elif details := record.tls or record.quic or record.http:
            if record.flow_id is not None and (domain := details.sni or details.hostname):
                names.append((str(record.flow_id), domain))
        elif record.uid and type(name := record.server_name or (record.trans_depth and record.host)) is str:
            names.append((record.uid, name))
    has_only_queries = not answers and len(_filter_lines(lines, DNS_KEY_PATTERN))
    dns_answers = DNS_ANSWER_SCHEMA.empty_table() if has_only_queries else None
    if answers:
        times, clients, addresses, queries = zip(*answers, strict=True)
        dns_answers = _build_answers(times, clients, pa.array(addresses, pa.list_(pa.string())), queries)
    server_names = (
        pa.table(list(map(pa.array, zip(*names, strict=True))), SERVER_NAME_SCHEMA) if names else None
    )
    return NameTables(dns_answers, server_names)


def _filter_lines(lines: pa.Array, pattern: str) -> pa.Array:
    return lines.filter(pc.match_substring_regex(lines, pattern))


def _decode_name_records(lines: pa.Array) -> Iterator[_NameRecord]:
    for line in lines.to_pylist():
        with suppress(*DECODE_ERRORS):
            yield _decoder.decode(line)


def _build_answers(
    times: RawColumn, clients: RawColumn, answers: pa.Array, queries: Sequence[str] | pa.Array
) -> pa.Table:
    """Return one row for each address in the list column `answers`."""
    rows, values = answers.value_parent_indices(), answers.flatten()
    is_address = pc.match_substring_regex(values, r"^[\d.]+$|^[\da-fA-F]*:[\da-fA-F:.]*$")
    rows, values = rows.filter(is_address), values.filter(is_address)
    seconds = parse_times(times, number_format="epoch")
    microseconds = pa.array(np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64), mask=np.isnan(seconds))
    columns = [
        microseconds.take(rows),
        normalize_addresses(parse_strings(clients).take(rows)),
        normalize_addresses(values),
        parse_strings(queries).take(rows),
    ]
    return pa.table(columns, DNS_ANSWER_SCHEMA.names).cast(DNS_ANSWER_SCHEMA)
