"""Builders of records for the assembly tests."""

import pyarrow as pa

from flowsift.connections.assembly import assemble_flows
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RECORD_SCHEMA, RecordType

EPOCH_SECONDS = 1_700_000_000
CLIENT, SERVER = "192.0.2.1", "2001:db8::2"


def convert_time(seconds):
    return round((EPOCH_SECONDS + seconds) * 1e6)


def make_request(start=0, duration=0, ports=(40000, 443), **fields):
    return {
        "record_type": RecordType.UNIDIRECTIONAL, "start_time": convert_time(start), "duration": duration,
        "src_ip": CLIENT, "dst_ip": SERVER, "src_port": ports[0], "dst_port": ports[1], "protocol": "tcp",
        "src_packets": 1, "src_bytes": 100,
    } | fields  # fmt: skip


def make_reply(start=0, duration=0, ports=(40000, 443), **fields):
    return make_request(start, duration, ports[::-1], src_ip=SERVER, dst_ip=CLIENT, src_bytes=700) | fields


def assemble_rows(records, batch_rows=1000, **options):
    batches = pa.Table.from_pylist(records, RECORD_SCHEMA).to_batches(batch_rows)
    return pa.Table.from_batches(assemble_flows(batches, **options), FLOW_SCHEMA).to_pylist()


def assemble_fields(records, field_names):
    return [tuple(flow[name] for name in field_names.split()) for flow in assemble_rows(records)]
