import io
import re

from flowsift.detection.findings import FINDING_SCHEMA
from flowsift.reports.html_report import is_findings_report, render_report
from flowsift.reports.terminal import print_findings
from tests.helpers.canonical_flows import detect_example_findings


def test_report_has_a_chart_per_finding_and_loads_nothing():
    html = render_report(detect_example_findings(), ["3 files"]).decode()
    assert sorted(re.findall("<figcaption>(.*)</figcaption>", html)) == [
        "Fan-out: conversations opened",
        "Interval between flows",
    ]
    assert "Timeline" in html
    assert not re.search(r'src=|href="[^#]|url\(', html)
    assert is_findings_report(io.BytesIO(html.encode()))


def test_log_text_stays_text(capsys):
    findings = detect_example_findings(domain="<script>[red]\x1b[2J.example")
    print_findings(findings, row_limit=5)
    assert b"<script>" not in render_report(findings, [])
    assert r"<script>[red]\x1b[2J.example" in capsys.readouterr().out


def test_report_renders_without_findings_or_times():
    assert b"<h1>0 findings</h1>" in render_report(FINDING_SCHEMA.empty_table(), [])
    assert b"probed 50 ports" in render_report(detect_example_findings(start_time=None), [])
