"""Rank each capture's findings: by the built-in score, by the baseline, and by a model of other captures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from flowsift.analysis.reranking import rerank_findings
from flowsift.detection.findings import SEVERITY_THRESHOLDS
from flowsift.scoring.detector import Detector
from training.experiments.results import TrialResult
from training.experiments.studies.detection.captures import CHANNEL, Capture, Finding, label_finding
from training.experiments.studies.detection.rita_score import ScoredPair, rank_pairs
from training.pipeline.findings import train_finding_model
from training.pipeline.request import TrainingOptions

BUILTIN, RITA_STYLE, HELD_OUT = "flowsift", "RITA-style", "held out"
TOTALS = "all findings"  # the setting of a capture's counts; every other setting is a behaviour's name
PROTOCOL = "captures in view"
LOW_SCORE, MEDIUM_SCORE, _ = SEVERITY_THRESHOLDS

type Metrics = dict[str, float | None]


def run_capture_trial(data_directory: Path, capture: Capture) -> Iterator[TrialResult]:
    flows = capture.read_flows(data_directory)
    measurements = {
        BUILTIN: measure_findings(capture.detect_findings(flows).to_pylist(), capture),
        RITA_STYLE: measure_pairs(rank_pairs(flows, capture.local_networks), capture),
    }
    for method, metrics_by_setting in measurements.items():
        yield from build_results(capture.name, method, metrics_by_setting)


def run_held_out_trial(data_directory: Path, captures: Sequence[Capture]) -> Iterator[TrialResult]:
    """Re-rank each group of captures with a model of every other group's findings, all labelled."""
    findings = {capture: capture.detect_findings(capture.read_flows(data_directory)) for capture in captures}
    for group in dict.fromkeys(capture.group for capture in captures):
        tables, labels = [], dict[str, str]()
        for capture in (capture for capture in captures if capture.group != group):
            # Captures share private addresses, and so may share ids.
            rows = findings[capture].to_pylist()
            ids = [f"{capture.name} {row['id']}" for row in rows]
            tables.append(findings[capture].set_column(0, "id", pa.array(ids, pa.string())))
            labels |= {key: label_finding(row, [capture]) for key, row in zip(ids, rows, strict=True)}
        detector = train_detector(pa.concat_tables(tables), labels, seed=0)
        for capture in (capture for capture in captures if capture.group == group):
            metrics = measure_findings(rerank_findings(findings[capture], detector).to_pylist(), capture)
            yield from build_results(capture.name, HELD_OUT, metrics, label_count=len(labels))


def train_detector(findings: pa.Table, labels: dict[str, str], seed: int) -> Detector:
    return Detector(train_finding_model(findings, labels, options=TrainingOptions(seed=seed)).bundle, "trial")


def measure_findings(findings: Sequence[Finding], capture: Capture) -> dict[str, Metrics]:
    metrics = {TOTALS: _count_alerts([(row["score"], row["direction"] == "inbound") for row in findings])}
    for behavior in capture.behaviors:
        index = behavior.find_index(findings)
        metrics[behavior.name] = (
            {}
            if index is None
            else {
                "rank": index + 1,
                "score": findings[index]["score"],
                "flow_count": findings[index]["flow_count"],
            }
        )
    return metrics


def measure_pairs(pairs: Sequence[ScoredPair], capture: Capture) -> dict[str, Metrics]:
    """The baseline has no detectors for scans, brute force or floods, so only channels are measured."""
    metrics = {TOTALS: _count_alerts([(pair.score, pair.is_inbound) for pair in pairs])}
    ranks: dict[tuple[str, str | None], Metrics] = {
        (pair.source, pair.destination): {"rank": rank, "score": pair.score}
        for rank, pair in enumerate(pairs, 1)
    }
    channels = (behavior for behavior in capture.behaviors if behavior.kind == CHANNEL)
    return metrics | {
        channel.name: ranks.get((channel.source, channel.destination), {}) for channel in channels
    }


def _count_alerts(findings: Sequence[tuple[float, bool]]) -> Metrics:
    """`findings` holds each score, and whether it is inbound. An alert is medium or high."""
    is_inbound = [is_inbound for score, is_inbound in findings if score >= MEDIUM_SCORE]
    return {
        "finding_count": len(findings),
        "alert_count": len(is_inbound),
        "local_alert_count": is_inbound.count(False),
    }


def build_results(
    dataset: str, method: str, metrics_by_setting: dict[str, Metrics], label_count: int = 0, seed: int = 0
) -> Iterator[TrialResult]:
    for setting, metrics in metrics_by_setting.items():
        yield TrialResult(
            dataset=dataset,
            setting=setting,
            method=method,
            protocol=PROTOCOL,
            seed=seed,
            labels=label_count,
            metrics=metrics,
        )
