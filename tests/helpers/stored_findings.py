"""Invented findings and records, and checks on what a detector stored."""

from datetime import UTC, datetime, timedelta
from functools import cache

import pyarrow as pa

from flowsift.connections.assembly import assemble_flows
from flowsift.detection.findings import FINDING_SCHEMA, get_severity
from flowsift.detection.pipeline import DetectionOptions, detect_in_flows
from flowsift.flow_store.queries import FlowReader
from flowsift.schema.canonical import FLOW_SCHEMA
from flowsift.schema.records import RECORD_SCHEMA
from flowsift.triage.findings import read_findings, synchronize_findings
from flowsift.triage.tables import sensor_hours
from tests.helpers.canonical_flows import HOST, SERVER, UNANSWERED, detect_findings, make_flow

NOW = datetime(2027, 1, 1, tzinfo=UTC)
OPTIONS = DetectionOptions()


class Clock:
    now = NOW

    def __call__(self):
        return self.now

    def advance(self, **duration):
        self.now += timedelta(**duration)


def make_scan_flows(src_ip=HOST, dst_ip=SERVER, ports=range(1, 301), **fields):
    return [make_flow(port / 10, src_ip, dst_ip, port, **UNANSWERED | fields) for port in ports]


@cache
def _detect_scan():
    (finding,) = detect_findings(make_scan_flows())
    return finding


def make_finding(finding_id="a", score=0.6, evidence=frozendict(), **fields):
    scan = _detect_scan()
    changes = {"id": finding_id, "score": score, "severity": get_severity(score)}
    return scan | changes | {"evidence": scan["evidence"] | dict(evidence)} | fields


def store_findings(database, *findings, now=NOW, **options):
    with database.write() as connection:
        return synchronize_findings(
            connection, pa.Table.from_pylist(list(findings), FINDING_SCHEMA), now, **options
        )


def build_batches(records):
    return pa.Table.from_pylist(records, RECORD_SCHEMA).to_batches()


def read_stored_flows(database):
    tables = (table.select(FLOW_SCHEMA.names) for table in FlowReader(database).read_all_flows())
    return pa.concat_tables([FLOW_SCHEMA.empty_table(), *tables])


def assert_equals_batch_run(database, records):
    """Compare the stored flows and findings with one run over `records`, and return the findings."""
    flows = pa.Table.from_batches(assemble_flows(build_batches(records)), FLOW_SCHEMA)
    assert sorted(read_stored_flows(database).to_pylist(), key=str) == sorted(flows.to_pylist(), key=str)
    with database.read() as connection:
        findings = read_findings(connection).to_pylist()
    assert findings == detect_in_flows([flows], OPTIONS).findings.to_pylist()
    return findings


def sum_hourly_counts(database):
    with database.read() as connection:
        return sum(row.flow_count for row in connection.execute(sensor_hours.select()))
