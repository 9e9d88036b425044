import ipaddress
import os
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.alerts.allowlist import Allowlist, match_conversations
from flowsift.alerts.events import build_events
from flowsift.errors import FlowsiftError
from tests.helpers.alert_factories import decode_events, make_flow, make_verdicts
from tests.helpers.canonical_flows import detect_findings, make_periodic_flows

FLOWS = [
    make_flow("10.0.0.1", "192.0.2.1", 22, "brute-force"),
    make_flow("10.0.1.0", "192.0.2.2", 80),
    make_flow("2001:db8::1", "2001:db8::2", 22),
    make_flow("printer", None, 80),
]


def write_allowlist(path, text):
    path.write_text(text)
    return Allowlist(path)


def list_silenced_rows(verdicts, rules):
    alerted = {event["flowsift"]["record"] - 1 for event in decode_events(verdicts, allowlist=rules)}
    return sorted(set(range(len(verdicts))) - alerted)


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ('source = "10.0.0.0/24"', [0]),
        ('source = ["10.0.1.0", "2001:DB8::/32"]', [1, 2]),
        ('source = "0.0.0.0/0"', [0, 1]),
        ('destination = "::/0"', [2]),
        ("port = 22", [0, 2]),
        ('port = [22, 80]\nclass = "PortScan"', [1, 2, 3]),
        ('source = "10.0.0.1"\nport = 80', []),
        ("source = []", []),
        ('type = "beacon"', []),
        ('port = 22\nuntil = 2001-01-01\nnote = "over"', []),
        ("port = 22\nuntil = 2999-01-01", [0, 2]),
        ('class = "brute-force"\n[[allow]]\ndestination = "192.0.2.2"', [0, 1]),
    ],
)
def test_rule_silences_matching_flows(zeek_model, tmp_path, rule, rows):
    assert (
        list_silenced_rows(
            make_verdicts(zeek_model, FLOWS), write_allowlist(tmp_path / "a.toml", f"[[allow]]\n{rule}")
        )
        == rows
    )


@given(st.ip_addresses(), st.integers(0, 32), st.integers(-1, 1), st.booleans())
def test_network_matches_exactly_its_addresses(zeek_model, tmp_path_factory, inside, host_bits, step, at_end):
    network = ipaddress.ip_network((inside, inside.max_prefixlen - host_bits), strict=False)
    address = type(inside)((int(network[-at_end]) + step) % 2**inside.max_prefixlen)
    rules = write_allowlist(tmp_path_factory.mktemp("rules") / "a.toml", f'[[allow]]\nsource = "{network}"')
    assert bool(list_silenced_rows(make_verdicts(zeek_model, [make_flow(str(address))]), rules)) == (
        address in network
    )


def test_allowed_flows_are_excluded_from_alert_count(zeek_model, tmp_path):
    verdicts = make_verdicts(
        zeek_model, [make_flow(port=22, score=1), make_flow(port=23), make_flow(port=24)]
    )
    rules = write_allowlist(tmp_path / "a.toml", "\ufeff[[allow]]\r\nport = 22\r\n")
    (event,) = decode_events(verdicts, allowlist=rules)
    assert (event["flowsift"]["count"], event["destination"]["port"]) == (2, 23)
    assert build_events(verdicts, "ecs", rules).allowlisted == 1


def test_edit_applies_immediately_and_invalid_edit_keeps_last_valid_rules(zeek_model, tmp_path, caplog):
    path, verdicts = tmp_path / "a.toml", make_verdicts(zeek_model, FLOWS)
    rules = write_allowlist(path, "[[allow]]\nport = 22")
    before = path.stat()
    path.write_text("[[allow]]\nport = 80")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_silenced_rows(verdicts, rules) == [1, 3]
    path.write_text("[[allow]]\nport = ")
    assert list_silenced_rows(verdicts, rules) == list_silenced_rows(verdicts, rules) == [1, 3]
    assert caplog.text.count("last valid rules") == 1
    path.unlink()
    assert list_silenced_rows(verdicts, rules) == [1, 3]
    path.write_text("")
    assert list_silenced_rows(verdicts, rules) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[allow]]\nnote = "everything"', "would allow everything"),
        ('[[allow]]\nsorce = "10.0.0.1"\nport = 22', "sorce"),
        ('[[allow]]\nsource = "10.0.0.1/8"', "host bits"),
        ('[[allow]]\nsource = "printer"', "printer"),
        ("[[allow]]\nport = 70000", "65535"),
        ('[[allow]]\ntype = "beacons"', "beacons"),
        ('[[allow]]\ndomain = "https://a.example/"', "domain"),
        ("[[alow]]\nport = 22", "alow"),
        ("10.0.0.1\n", "line 1"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, text, cause):
    with pytest.raises(FlowsiftError, match=cause):
        write_allowlist(tmp_path / "a.toml", text)


@pytest.mark.parametrize(
    ("rule", "is_hidden"),
    [
        ('domain = "Example.com"', True),
        ('domain = "*.example.com"\ntype = ["beacon", "flood"]', True),
        ('domain = "ample.com"', False),
        ('domain = "example.com"\ntype = "flood"', False),
        ('destination = "203.0.113.0/24"\nport = 443', True),
        ('class = "c&c"', False),
    ],
)
def test_rule_hides_matching_findings(tmp_path, rule, is_hidden):
    rules = write_allowlist(tmp_path / "a.toml", f"[[allow]]\n{rule}").get_rules()
    flows = make_periodic_flows(60, 600, domain="api.example.com", predicted_class="c&c")
    findings = detect_findings(flows, match_allowlist=partial(match_conversations, rules))
    assert ("beacon" not in [finding["type"] for finding in findings]) == is_hidden
