from pathlib import Path

import pytest

from flowsift.detection.indicators import parse_indicators
from flowsift.errors import FlowsiftError
from tests.helpers.canonical_flows import SERVER, UNANSWERED, detect_findings, make_flow, make_periodic_flows


def parse_lines(*lines):
    return parse_indicators([(Path("list.txt"), lines)])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("203.0.113.9", "203.0.113.9/32"),
        ("203.0.113.0/24 ; SBL1", "203.0.113.0/24"),
        ("203[.]0[.]113[.]9:8080", "203.0.113.9/32"),
        ('"2027-01-02","203.0.113.9","443"', "203.0.113.9/32"),
        ("[2001:DB8::9]:443", "2001:db8::9/128"),
        ("hxxps://Bad.Example[.]net/a.php?x=1", "bad.example.net"),
        ("*.bad.example.net.  # seen in March", "bad.example.net"),
        ("0.0.0.0 bad.example.net", "bad.example.net"),
    ],
)
def test_feed_line_gives_its_indicator(line, expected):
    indicators = parse_lines("indicator,comment", "# a comment", "", line)
    assert [*map(str, indicators.networks), *indicators.domains] == [expected]


@pytest.mark.parametrize("line", ["203.0.113.999", "0.0.0.0/0", "d41d8cd98f00b204", "203.0.113.0/99"])
def test_invalid_line_is_rejected_with_its_number(line):
    with pytest.raises(FlowsiftError, match="line 2"):
        parse_lines("bad.example.net", line)


def test_domain_covers_subdomains_only():
    flows = [
        make_flow(0, domain="A.Bad.Example"),
        make_flow(0, dst_ip="203.0.113.1", domain="notbad.example"),
    ]
    (finding,) = detect_findings(flows, indicators=parse_lines("bad.example"))
    assert (finding["type"], finding["severity"], finding["dst_ip"]) == ("indicator", "high", "203.0.113.9")


def test_listed_beacon_is_one_finding():
    (finding,) = detect_findings(make_periodic_flows(60, 500), indicators=parse_lines("203.0.113.0/24"))
    assert (finding["type"], finding["evidence"]["other_signs"]) == ("indicator", ["beacon"])


def test_unanswered_probes_from_listed_addresses_are_one_low_finding():
    flows = [make_flow(index, f"203.0.113.{index}", SERVER, 23, **UNANSWERED) for index in range(1, 9)]
    (finding,) = detect_findings(flows, indicators=parse_lines("203.0.113.0/24"))
    assert (finding["severity"], finding["flow_count"]) == ("low", 8)
