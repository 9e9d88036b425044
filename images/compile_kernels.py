"""Fill the Numba cache at build time: containers have a read-only root, and would compile at each start."""

from importlib.util import find_spec

import pyarrow as pa

from flowsift.connections.assembly import assemble_flows
from flowsift.connections.conversion import warm_up_pairing
from flowsift.connections.names import DNS_ANSWER_SCHEMA, NameIndex
from flowsift.engine import compile_kernels
from flowsift.readers.scanning.json_scanner import compile_scanner
from flowsift.schema.records import RECORD_SCHEMA, RecordType
from service.inference.bytes_tensor import unpack_strings
lazy from flowsift.detection.pipeline import DetectionOptions, detect_in_flows


def compile_detection_kernels() -> None:
    """Pair, name and analyse the one-directional records of a periodic connection."""
    client_ip, server_ip = "10.0.0.1", "192.0.2.1"
    common = {"src_ip": client_ip, "dst_ip": server_ip, "dst_port": 443, "protocol": "tcp", "src_bytes": 60}
    common |= {"duration": 0, "src_packets": 1, "record_type": RecordType.UNIDIRECTIONAL.value}
    rows = [
        common | {"start_time": index * 60_000_000, "src_port": 40_000 + index, "flow_id": str(index)}
        for index in range(20)
    ]
    answer = {"time": 0, "client_ip": client_ip, "answer_ip": server_ip, "domain": "example.com"}
    server_names = pa.table({"flow_id": ["0"], "domain": ["example.com"]})
    name_index = NameIndex(pa.Table.from_pylist([answer], DNS_ANSWER_SCHEMA), server_names)
    records = name_index.fill_names(pa.RecordBatch.from_pylist(rows, RECORD_SCHEMA))
    detect_in_flows([pa.Table.from_batches(assemble_flows([records]))], DetectionOptions())


if __name__ == "__main__":
    compile_kernels()
    unpack_strings(b"", 0)
    compile_scanner()
    warm_up_pairing()
    if find_spec("duckdb"):  # only the training image detects
        compile_detection_kernels()
