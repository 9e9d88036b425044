"""The finding: its schema, and how a scored candidate becomes one."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc

from flowsift.detection.candidates import MEASUREMENTS, list_reasons
from flowsift.detection.detectors.registry import DETECTORS
from flowsift.detection.detectors.specification import Candidate

type Severity = Literal["info", "low", "medium", "high"]

SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)
SEVERITY_THRESHOLDS = (0.25, 0.5, 0.75)  # the least score of low, medium and high
MIN_REPORTED_LOG_ODDS = 0.05

_TIME = pa.timestamp("ms", "UTC")
_TEXTS = pa.list_(pa.string())
EVIDENCE_TYPE = pa.struct(
    [
        ("technique_id", pa.string()),  # MITRE ATT&CK
        ("technique_name", pa.string()),
        # Why it has its score, strongest first. Log-odds add up.
        ("reasons", pa.list_(pa.struct([("reason", pa.string()), ("log_odds", pa.float64())]))),
        ("explanation", pa.string()),  # `reasons` in one line, for spreadsheets and queues
        ("builtin_score", pa.float64()),  # the score before a finding model changed it
        ("other_signs", _TEXTS),  # weaker behaviours of the same flows
        ("protocol", pa.string()),
        ("service", pa.string()),
        ("domains", _TEXTS),
        ("indicator", pa.string()),
        ("predicted_class", pa.string()),
        ("top_sources", _TEXTS),
        ("top_destinations", _TEXTS),
        ("top_ports", pa.list_(pa.int32())),
        ("sample_flow_ids", _TEXTS),
        ("recent_intervals", pa.list_(pa.float64())),  # seconds between the latest flows
        # When each equal share of its conversations had begun, in seconds after first_seen.
        ("fan_out_times", pa.list_(pa.float64())),
        ("measurements", pa.struct([(name, pa.float64()) for name in MEASUREMENTS])),
    ]
)
FINDING_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("type", pa.string()),
        ("severity", pa.string()),
        ("score", pa.float64()),
        ("direction", pa.string()),
        ("src_ip", pa.string()),  # null where there are many, as for dst_ip and dst_port
        ("dst_ip", pa.string()),
        ("dst_port", pa.int32()),
        ("first_seen", _TIME),
        ("last_seen", _TIME),
        ("flow_count", pa.int64()),
        ("summary", pa.string()),
        ("evidence", EVIDENCE_TYPE),
    ]
)


def get_severity(score: float) -> Severity:
    return SEVERITIES[bisect_right(SEVERITY_THRESHOLDS, score)]


def rank_findings(findings: pa.Table) -> pa.Table:
    return findings.sort_by([("score", "descending"), ("flow_count", "descending"), ("id", "ascending")])


def format_explanation(reasons: Iterable[Mapping[str, Any]]) -> str:
    return ", ".join(f"{entry['reason']} ({entry['log_odds']:+.1f})" for entry in reasons)


def build_findings(candidates: pa.Table) -> pa.Table:
    """Return ranked findings for candidates that have their details (see `selection.DETAILS`)."""
    rows = candidates.drop_columns(["recent_intervals", "fan_out_times", "sample_flow_ids"]).to_pylist()
    detectors = [DETECTORS[row["finding_type"]] for row in rows]
    reasons = list(map(_build_reasons, rows))
    columns = {name: candidates[name].combine_chunks() for name in candidates.column_names} | {
        "type": candidates["finding_type"],
        "severity": [get_severity(row["score"]) for row in rows],
        "first_seen": pc.cast(candidates["first_ms"], _TIME),
        "last_seen": pc.cast(candidates["last_ms"], _TIME),
        "summary": [detector.summarize(row) for detector, row in zip(detectors, rows, strict=True)],
        "technique_id": [detector.technique_id for detector in detectors],
        "technique_name": [detector.technique_name for detector in detectors],
        "reasons": reasons,
        "explanation": list(map(format_explanation, reasons)),
        "builtin_score": candidates["score"].combine_chunks(),
    }
    columns["measurements"] = pa.StructArray.from_arrays(
        [columns[name] for name in MEASUREMENTS], MEASUREMENTS
    )
    columns["evidence"] = pa.StructArray.from_arrays(
        [pa.array(columns[field.name], field.type) for field in EVIDENCE_TYPE], fields=list(EVIDENCE_TYPE)
    )
    return rank_findings(pa.table({name: columns[name] for name in FINDING_SCHEMA.names}, FINDING_SCHEMA))


def _build_reasons(candidate: Candidate) -> list[dict[str, Any]]:
    reasons = zip(list_reasons(DETECTORS[candidate["finding_type"]]), candidate["log_odds"], strict=True)
    reported = [
        {"reason": text, "log_odds": round(log_odds, 2)}
        for text, log_odds in reasons
        if abs(log_odds) >= MIN_REPORTED_LOG_ODDS
    ]
    return sorted(reported, key=lambda reason: -abs(reason["log_odds"]))
