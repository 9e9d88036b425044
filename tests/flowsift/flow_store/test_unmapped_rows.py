import json

import pyarrow as pa
import pytest

from flowsift.flow_store import inbox
from flowsift.flow_store.storage import Storage
from flowsift.flow_store.unmapped_rows import select_unmapped_rows
from flowsift.layouts import zeek
from flowsift.schema.record_mapping import map_all_rows
from flowsift.scoring.source_reader import SourceReader
from flowsift.simulation.zeek_traffic import simulate_zeek_flows


def read_request(records):
    return SourceReader(zeek.LAYOUT).read_json(json.dumps(records).encode())


def test_detector_maps_requests_as_the_service_would(tmp_path):
    changes = [
        {},
        {},
        {"local_orig": True, "local_resp": False},
        {"ts": "2027-01-01T10:00:00.25Z", "_node_name": "core"},
        {"id.resp_h": "2001:DB8::0:1", "proto": "ICMP", "_path": "conn_long"},
    ]
    requests = [
        read_request([flow | change for flow in simulate_zeek_flows(40, seed)])
        for seed, change in enumerate(changes)
    ]
    storage = Storage(str(tmp_path))
    inbox.write_requests(
        storage, [inbox.encode_unmapped_rows(select_unmapped_rows(flows), "edge") for flows in requests]
    )
    (content,) = inbox.consume_batches(storage, 1000)
    expected = pa.Table.from_batches(inbox.fill_sensor(map_all_rows(flows), "edge") for flows in requests)
    records = pa.Table.from_batches(content.records)
    assert records.select(expected.column_names).sort_by("flow_id").equals(expected.sort_by("flow_id"))
    assert len(records["input_name"].unique()) == len(requests)
    assert records["name_scope"].unique().to_pylist() == ["ingest:edge"]


@pytest.mark.parametrize(
    "change",
    [{"id.orig_h": "10.0.0.256"}, {"id.resp_h": None}, {"id.orig_p": 49.2}, {"orig_pkts": -1}, {"uid": 7}],
)
def test_request_with_an_irregular_record_is_mapped_by_the_service(change):
    flows = simulate_zeek_flows(40)
    flows[7] |= change
    assert select_unmapped_rows(read_request(flows)) is None
