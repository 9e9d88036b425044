"""The tables of the detection experiment. A cell over several seeds is a range."""

from collections.abc import Iterator, Sequence

from flowsift.detection.findings import get_severity
from training.experiments.results import TrialResultSet
from training.experiments.studies.detection.capture_trials import BUILTIN, HELD_OUT, RITA_STYLE, TOTALS
from training.experiments.studies.detection.captures import CAPTURES, CHANNEL
from training.experiments.studies.detection.merged_network import MERGED_NETWORK, UNLABELLED_FINDINGS
from training.experiments.studies.detection.simulated_beacons import (
    INTERVALS,
    JITTERS,
    PORTS,
    SIMULATED,
    format_setting,
)
from training.report.page import ReportTable, Section

METHODS = (BUILTIN, RITA_STYLE, HELD_OUT)
DECISION_METRICS = frozendict(
    outranking="benign above a channel",
    outranking_outbound="benign above an outbound channel",
    benign_medium="benign at medium or above",
    benign_low="benign at low or above",
    attack_low="attacks at low or above",
)


def build_sections(results: TrialResultSet) -> Iterator[Section]:
    captures = results.filter_by(dataset=[capture.name for capture in CAPTURES])
    merged = results.filter_by(dataset=MERGED_NETWORK)
    yield Section(
        "Known behaviours",
        [_build_rank_table(captures, METHODS, "")],
        "The rank in its capture and the severity of a finding with the right type. "
        f"For '{HELD_OUT}', a model of all unrelated captures re-ranks the findings.",
    )
    yield Section(
        "Medium and high findings",
        [_build_count_table(captures)],
        "Each cell is: medium or high and not inbound / medium or high / all findings.",
    )
    methods = [method for method, _ in merged.group_by("method")]
    yield Section(
        "All captures as one network",
        [_build_rank_table(merged, methods, CHANNEL)],
        "The channels' ranks. After decisions, they include the effect of a channel's own label.",
    )
    yield Section(
        "Unlabelled findings before and after decisions",
        [_build_decision_table(merged.filter_by(setting=UNLABELLED_FINDINGS))],
        "Both counts omit the findings that were labelled.",
    )
    yield Section(
        "Simulated beacons",
        [_build_jitter_table(results.filter_by(dataset=SIMULATED))],
        "The severity of a simulated beacon over one day, by jitter. It is no evidence of accuracy.",
    )


def _build_rank_table(results: TrialResultSet, methods: Sequence[str], prefix: str) -> ReportTable:
    rows = [
        [dataset, setting, *(_format_rank(group.filter_by(method=method)) for method in methods)]
        for (dataset, setting), group in results.group_by("dataset", "setting")
        if setting not in (TOTALS, UNLABELLED_FINDINGS) and setting.startswith(prefix)
    ]
    return ReportTable(["capture", "behaviour", *methods], rows, label_column_count=2)


def _build_count_table(results: TrialResultSet) -> ReportTable:
    benign_names = {capture.name for capture in CAPTURES if capture.is_benign}
    metrics = ("local_alert_count", "alert_count", "finding_count")
    rows = [
        [
            f"{dataset} (benign)" if dataset in benign_names else dataset,
            *(
                " / ".join(_format_range(group.filter_by(method=method), metric) for metric in metrics)
                for method in METHODS
            ),
        ]
        for dataset, group in results.filter_by(setting=TOTALS).group_by("dataset")
    ]
    return ReportTable(["capture", *METHODS], rows)


def _build_decision_table(results: TrialResultSet) -> ReportTable:
    rounds, stages = dict(results.group_by("method")), ("before", "after")
    rows = [
        [title, *(_format_range(group, f"{name}_{stage}") for group in rounds.values() for stage in stages)]
        for name, title in DECISION_METRICS.items()
    ]
    groups = [("", 1), *((method, len(stages)) for method in rounds)]
    return ReportTable(["findings", *stages * len(rounds)], rows, groups=groups)


def _build_jitter_table(results: TrialResultSet) -> ReportTable:
    rows = [
        [
            str(port),
            interval,
            *(
                _format_severity(results.filter_by(setting=format_setting(port, interval, jitter)))
                for jitter in JITTERS
            ),
        ]
        for port in PORTS
        for interval in INTERVALS
    ]
    return ReportTable(["port", "interval", *(f"{jitter:.0%}" for jitter in JITTERS)], rows, 2)


def _format_rank(results: TrialResultSet) -> str:
    return ", ".join(filter(None, [_format_range(results, "rank"), _format_severity(results)]))


def _format_severity(results: TrialResultSet) -> str:
    scores = sorted(results.list_values("score"))
    names = [*["missed"] * (len(results) - len(scores)), *map(get_severity, scores)]
    return " to ".join(dict.fromkeys(names[:1] + names[-1:]))


def _format_range(results: TrialResultSet, metric: str) -> str:
    values = [f"{value:g}" for value in sorted(results.list_values(metric))]
    return " to ".join(dict.fromkeys(values[:1] + values[-1:]))
