import random

import communityid
import pytest

from flowsift.schema.network import Connection, Endpoint


def make_connection(protocol, source, source_port, destination, destination_port):
    endpoints = Endpoint.parse(source, source_port), Endpoint.parse(destination, destination_port)
    return Connection(*endpoints, protocol)


HOST_6, ROUTER_6 = "fe80::200:86ff:fe05:80da", "fe80::260:97ff:fe07:69ea"


# Expected values are from the baseline of the Community ID specification, by Corelight.
@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        (("tcp", "128.232.110.120", 34855, "66.35.250.204", 80), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("6", "66.35.250.204", 80, "128.232.110.120", 34855), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("UDP", "192.168.1.52", 54585, "8.8.8.8", 53), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        (("sctp", "192.168.170.56", 7, "192.168.170.8", 7), "1:MP2EtRCAUIZvTw6MxJHLV7N7JDs="),
        (("icmp", "192.168.0.89", 8, "192.168.0.1", 0), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (("icmp", "10.0.0.1", 11, "10.0.0.2", 0), "1:YHxtAirCG//0OzkcVAukqKQN9xM="),
        (("icmp", "192.168.0.1", 0, "192.168.0.89", 8), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (("icmp", HOST_6, 135, ROUTER_6, 136), "1:dGHyGvjMfljg6Bppwm3bg0LO8TY="),
        # Suricata gives a message's type and code, where Zeek gives its type and that of its counterpart.
        (("ipv6-icmp", ROUTER_6, 136, HOST_6, 0), "1:dGHyGvjMfljg6Bppwm3bg0LO8TY="),
        (
            (
                "tcp",
                "2607:F8B0:400C:0C03:0000:0000:0000:001A",
                25,
                "2001:470:e5bf:dead:4957:2174:e82c:4887",
                63943,
            ),
            "1:/qFaeAR+gFe1KYjMzVDsMv+wgU4=",
        ),
        (("46", "10.1.12.2", 0, "10.1.12.1", 0), "1:KHlLkgoJW7ifUTyTSgyVfkFHzKw="),
    ],
)
def test_community_id_matches_the_published_values(flow, expected):
    assert make_connection(*flow).compute_community_id() == expected


@pytest.mark.parametrize(
    "flow",
    [
        ("tcp", "10.0.0.1", None, "10.0.0.2", 80),
        ("tcp", "printer", 1, "10.0.0.2", 80),
        ("tcp", "10.0.0.1", 1, None, 80),
        ("tcp", "10.0.0.1\0", 1, "10.0.0.2", 80),
        ("icmp", "10.0.0.1", 0, "10.0.0.2", 0),
        ("icmp", "10.0.0.1", 0x0303, "10.0.0.2", 80),
        ("0", "10.0.0.1", 0, "10.0.0.2", 0),
        ("unknown_transport", "10.0.0.1", 0, "10.0.0.2", 0),
        (None, "10.0.0.1", 1, "10.0.0.2", 80),
    ],
)
def test_incomplete_tuple_has_no_community_id(flow):
    assert make_connection(*flow).compute_community_id() is None


@pytest.mark.parametrize("protocol", [1, 6, 17, 47, 58, 132])
def test_community_id_matches_the_reference_library(protocol):
    generator = random.Random(protocol)
    addresses = [HOST_6, ROUTER_6] if protocol == 58 else ["10.0.0.1", "10.0.0.2", "192.0.2.200"]
    for src_port in range(256):
        src_ip, dst_ip = generator.choices(addresses, k=2)
        dst_port = generator.randrange(1, 256)
        ports = (src_port, dst_port) if protocol in communityid.PORT_PROTOS else ()
        expected = communityid.CommunityID().calc(communityid.FlowTuple(protocol, src_ip, dst_ip, *ports))
        assert (
            make_connection(str(protocol), src_ip, src_port, dst_ip, dst_port).compute_community_id()
            == expected
        )
