"""Read nfcapd files and packet captures as record batches, through the programs of the nfdump package."""

import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.layouts.record_columns import is_dropped, parse_flag_letters
from flowsift.readers.nfdump_programs import (
    FLOW_DIRECTORY,
    INPUT_FILE,
    convert_capture_to_flows,
    dump_rows,
    find_program,
    list_samplers,
)
from flowsift.readers.text_stream import READ_SIZE
from flowsift.schema.parsing import CategoricalColumn
from flowsift.schema.protocols import PROTOCOLS_WITH_PORTS, get_protocol_names
from flowsift.schema.records import MAX_DURATION_SECONDS, RecordType

type BinaryFormat = Literal["nfcapd", "pcap"]

SIGNATURE_BYTES = 12
MAX_METER_GAP_SECONDS = 5

_SIGNATURES: dict[BinaryFormat, bytes] = {
    "nfcapd": rb"\x0c\xa5[\x01\x02]\x00",
    "pcap": rb"(\xd4\xc3|\x4d\x3c|\x34\xcd)\xb2\xa1|\xa1\xb2(\xc3\xd4|\x3c\x4d|\xcd\x34)"
    rb"|\n\r\r\n.{4}(\x4d\x3c\x2b\x1a|\x1a\x2b\x3c\x4d)",
}


def detect_binary_format(first_bytes: bytes) -> BinaryFormat | None:
    """Recognise a file from its first SIGNATURE_BYTES bytes after decompression. pcapng counts as pcap."""
    return next(
        (name for name, pattern in _SIGNATURES.items() if re.match(pattern, first_bytes, re.DOTALL)), None
    )


def read_binary_records(
    stream: IO[bytes], binary_format: BinaryFormat, input_name: str, report_warning: Callable[[str], None]
) -> Iterator[pa.RecordBatch]:
    """Yield the records of the decompressed `stream`, which may be a pipe, from its first byte on.

    A truncated input gives the records before the truncation and a call of `report_warning`. The programs see
    only a copy under a fixed name: `input_name` fills the column of that name.
    """
    find_program("nfdump")
    with tempfile.TemporaryDirectory(prefix="flowsift-") as directory_name:
        directory = Path(directory_name)
        _copy_stream(stream, directory / INPUT_FILE, report_warning)
        is_capture = binary_format == "pcap"
        if is_capture:
            convert_capture_to_flows(directory, report_warning)
        samplers = [] if is_capture else list_samplers(directory)
        record_count = 0
        for rows in dump_rows(
            directory, ["-R", FLOW_DIRECTORY] if is_capture else ["-r", INPUT_FILE], report_warning
        ):
            record_count += len(rows)
            if is_capture:
                rows = _split_packet_pairs(rows)
            columns = _map_packet_fields(rows) | ({} if is_capture else _map_exporter_fields(rows, samplers))
            yield pa.record_batch(columns | {"input_name": pa.repeat(input_name, len(rows))})
        if is_capture and not record_count:
            raise FlowsiftError(
                "nfpcapd decoded 0 IP packets from the capture; expected IPv4 or IPv6 traffic"
            )


def _copy_stream(stream: Any, path: Path, report_warning: Callable[[str], None]) -> None:
    read_block = getattr(stream, "read1", stream.read)  # `read` discards the bytes before a truncation
    with path.open("wb") as file:
        while True:
            try:
                block = read_block(READ_SIZE)
            except EOFError:
                report_warning(f"the compressed file is truncated after {file.tell():,} decompressed bytes")
                return
            except Exception as error:  # each decompressor has its own
                raise FlowsiftError(f"the file is damaged after {file.tell():,} bytes ({error})") from error
            if not block:
                return
            file.write(block)


def _split_packet_pairs(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Split each record of two distant packets into two records, which share its bytes equally.

    nfpcapd expires records only after it counts a packet, so in a sparse capture it merges beacons in pairs.
    """
    has_no_handshake = pc.is_in(rows["flg"], pa.array(["........", "......S."])).to_numpy(
        zero_copy_only=False
    )
    start, duration, packets, size_bytes = (rows[token].to_numpy() for token in ("tsr", "td", "ipkt", "ibyt"))
    is_pair = has_no_handshake & (packets == 2) & (duration > MAX_METER_GAP_SECONDS)
    replacements = {
        "tsr": (start, start + duration),
        "td": (np.where(is_pair, 0, duration), np.zeros_like(duration)),
        "ipkt": (packets - is_pair, np.ones_like(packets)),
        "ibyt": (size_bytes - is_pair * (size_bytes // 2), size_bytes // 2),
    }
    rows = pa.concat_batches([rows, rows.filter(is_pair)])
    for token, (first, second) in replacements.items():
        rows = rows.set_column(
            rows.schema.get_field_index(token), token, pa.array(np.append(first, second[is_pair]))
        )
    return rows


def _convert_seconds(seconds: np.ndarray) -> pa.Array:
    return pa.array(np.rint(seconds * 1000).astype(np.int64) * 1000, pa.timestamp("us", "UTC"))


def _parse_tcp_flags(texts: pa.Array) -> pa.Array:
    flags = CategoricalColumn.from_column(texts).map_to_array(parse_flag_letters, float)
    return pa.array(flags, from_pandas=True).cast(pa.uint8())


def _map_packet_fields(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    protocols = get_protocol_names(rows["pr"])
    has_ports = pc.is_in(protocols, pa.array(PROTOCOLS_WITH_PORTS))
    is_icmp = pc.is_in(protocols, pa.array(["icmp", "ipv6-icmp"]))
    dst_ports = rows["dp"].cast(pa.int32(), safe=False)  # `type.code` for ICMP
    return {
        "start_time": _convert_seconds(rows["tsr"].to_numpy()),
        "duration": rows["td"],
        "src_ip": rows["sa"],
        "src_port": pc.if_else(has_ports, rows["sp"].cast(pa.int32()), None),
        "dst_ip": rows["da"],
        "dst_port": pc.if_else(has_ports, dst_ports, None),
        "protocol": protocols,
        "src_packets": rows["ipkt"],
        "src_bytes": rows["ibyt"],
        "record_type": pa.repeat(pa.scalar(RecordType.UNIDIRECTIONAL.value, pa.int8()), len(rows)),
        "tcp_flags": _parse_tcp_flags(rows["flg"]),
        "icmp_type": pc.if_else(is_icmp, dst_ports.cast(pa.uint8(), safe=False), None),
    }


def _map_exporter_fields(rows: pa.RecordBatch, samplers: list[tuple[int, int]]) -> dict[str, pa.Array]:
    start, duration, event_time = (
        rows["tsr"].to_numpy(),
        rows["td"].to_numpy(),
        rows["msec"].to_numpy() / 1000,
    )
    duration = np.where(duration < MAX_DURATION_SECONDS, duration, 0)  # %td wraps if the end time is missing
    counts = np.stack([rows[token].to_numpy() for token in ("ipkt", "ibyt", "opkt", "obyt")])
    # nfcapd multiplies counts by the sampling rate, and omits which of an exporter's samplers applied.
    rates = np.ones(len(rows), np.int32)
    for rate, exporter_id in samplers:
        rates[(rows["exp"].to_numpy() == exporter_id) & (counts % rate == 0).all(axis=0)] = rate
    src_packets, src_bytes, dst_packets, dst_bytes = counts // rates

    # A firewall's event covers both directions, up to its time. FortiOS repeats the input counts as output.
    is_event = event_time > 0
    is_bidirectional = is_event | (
        (dst_bytes > 0) & ((dst_bytes != src_bytes) | (dst_packets != src_packets))
    )
    start = np.where(is_event & (start == 0), event_time, start)
    duration = np.where(is_event & (duration == 0), np.maximum(event_time - start, 0).round(3), duration)
    lacks_packets, lacks_bytes = src_packets + dst_packets == 0, src_bytes + dst_bytes == 0
    record_types = np.where(is_bidirectional, RecordType.INCREMENT, RecordType.UNIDIRECTIONAL)
    return {
        "start_time": _convert_seconds(start),
        "duration": pa.array(duration, mask=(start == 0) & (duration == 0)),
        "src_packets": pa.array(src_packets, mask=lacks_packets),
        "src_bytes": pa.array(src_bytes, mask=lacks_bytes),
        "dst_packets": pa.array(dst_packets, mask=lacks_packets | ~is_bidirectional),
        "dst_bytes": pa.array(dst_bytes, mask=lacks_bytes | ~is_bidirectional),
        "sensor": pc.if_else(pc.equal(rows["ra"], "0.0.0.0"), None, rows["ra"]),
        "sampling_rate": pa.array(rates, mask=rates == 1),
        "record_type": pa.array(record_types.astype(np.int8)),
        "is_denied": pc.or_(pc.starts_with(rows["evt"], "DEN"), pa.array(is_dropped(rows["fwd"].to_numpy()))),
        "observation_point": pc.binary_join_element_wise(rows["in"], rows["dir"], ""),
        "receive_time": _convert_seconds(rows["trr"].to_numpy()),
    }
