import ipaddress
import random

from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.records import get_record_reader
from flowsift.schema.community_id import compute_community_ids
from flowsift.schema.connection_view import build_connection_table
from flowsift.schema.network import Connection, Endpoint
from flowsift.simulation.zeek_traffic import START_EPOCH_SECONDS
from tests.helpers.flow_factories import format_csv
from tests.helpers.label_files import FLOWS, apply_label_files


def test_incident_matching_equals_reference_loop(tmp_path):
    rng = random.Random(0)
    flows = [flow | {"id.resp_h": f"2001:db8::{n:x}"} if n % 5 == 0 else flow for n, flow in enumerate(FLOWS)]
    networks = ["10.0.0.0/25", "10.0.0.2", "203.0.113.0/24", "2001:DB8::/122", "::/0", "0.0.0.0/0", ""]
    match_count = 0
    for _ in range(60):
        incident = {end: rng.choice([*networks, *[""] * 9]) for end in ("source", "destination")}
        incident |= {"address": rng.choice(networks[:-1]), "port": rng.choice(["", "", 53])}
        incident |= {
            "protocol": rng.choice(["", "", "UDP"]),
            "start": START_EPOCH_SECONDS + rng.randrange(100),
        }
        incident |= {"end": START_EPOCH_SECONDS + 100 + rng.randrange(100), "label": "dos"}

        def matches_incident(flow, incident=incident):
            source, target = (ipaddress.ip_address(flow[f"id.{end}_h"]) for end in ("orig", "resp"))
            endpoints = {"source": [source], "destination": [target], "address": [source, target]}
            return (
                all(
                    not incident[end]
                    or any(each in ipaddress.ip_network(incident[end]) for each in addresses)
                    for end, addresses in endpoints.items()
                )
                and incident["port"] in ("", flow["id.resp_p"])
                and incident["protocol"].lower() in ("", flow["proto"])
                and incident["start"] <= int(flow["ts"]) <= incident["end"]
            )

        labels, _ = apply_label_files(tmp_path, format_csv([incident]), flows=flows)
        assert list(labels) == [row for row, flow in enumerate(flows) if matches_incident(flow)]
        match_count += bool(labels)
    assert 15 < match_count < 60


def test_uids_and_community_ids_match_flows(tmp_path):
    # The example in the Community ID specification, with its endpoints swapped.
    example_flow = {"id.orig_h": "66.35.250.204", "id.orig_p": 80, "id.resp_h": "128.232.110.120"}
    example_flow |= {"id.resp_p": 34855, "proto": "tcp"}
    flows = [
        FLOWS[0],
        FLOWS[1] | example_flow,
        FLOWS[2] | {"community_id": "1:own="},
        FLOWS[150] | example_flow,
    ]
    ids = "community_id,end,label\n"
    ids += f"1:LQU9qZlK+B5F3KDmev6m5PMibrg=,{START_EPOCH_SECONDS + 100},c&c\n1:own=,,benign\n"
    uids = f"uid,label\n{FLOWS[0]['uid']},dos\n"
    assert apply_label_files(tmp_path, uids, ids, flows=flows) == ({0: "dos", 1: "c&c", 2: "benign"}, "")


def test_community_ids_match_reference_library():
    rng, flows = random.Random(0), []
    for flow in FLOWS:
        hosts = rng.choice([["10.0.0.1", "9.0.0.200"], ["2001:db8::1", "fe80::2"]])
        flow = flow | {f"id.{end}_h": rng.choice(hosts) for end in ("orig", "resp")}
        ports = {f"id.{end}_p": rng.choice([0, 8, 128, 255]) for end in ("orig", "resp")}
        flows.append(flow | ports | {"proto": rng.choice(["tcp", "udp", "icmp"])})
    endpoints = [
        [Endpoint.parse(f[f"id.{end}_h"], f[f"id.{end}_p"]) for end in ("orig", "resp")] for f in flows
    ]
    expected = [
        Connection(*pair, flow["proto"]).compute_community_id()
        for pair, flow in zip(endpoints, flows, strict=True)
    ]
    assert (
        compute_community_ids(
            build_connection_table(get_record_reader(LAYOUTS["zeek"]).read(flows))
        ).to_pylist()
        == expected
    )
