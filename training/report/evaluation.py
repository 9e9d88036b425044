"""The report of `flowsift evaluate`."""

import msgspec

from flowsift.evaluation.formatting import (
    build_alert_table,
    build_class_table,
    build_severity_table,
    list_caveats,
    list_headline_metrics,
)
from flowsift.evaluation.results import Evaluation
from flowsift.runtime.text import format_truncated_list
from training.report.page import (
    ConfusionMatrixBlock,
    Notes,
    Page,
    ReportBlock,
    ReportTable,
    RocCurves,
    Section,
    SummaryMetrics,
)


def build_evaluation_page(evaluation: Evaluation) -> Page:
    overall: list[ReportBlock] = [SummaryMetrics(list_headline_metrics(evaluation))]
    if notes := list_caveats(evaluation):
        overall.append(Notes(notes))
    tables = [
        ReportTable(*table)
        for table in (build_class_table(evaluation), build_alert_table(evaluation))
        if table
    ]
    if table := build_severity_table(evaluation):
        overall.append(ReportTable(*table))
    errors: list[ReportBlock] = [
        ConfusionMatrixBlock("Confusion matrix", evaluation.confusion.classes, evaluation.confusion.counts)
    ]
    caption = "In the matrix, blue is right and orange is wrong; the shade is the share of the row."
    if roc := evaluation.roc:
        operating_point = evaluation.false_alarm_rate or 0, evaluation.detection_rate or 0
        errors.append(
            RocCurves(
                "ROC curve, attack against benign", {"score": msgspec.to_builtins(roc)}, operating_point
            )
        )
        caption += (
            " The curve shows what other thresholds would have done. One picked from it must be measured "
            "again, on other flows."
        )
    sections = [
        Section("Overall", overall),
        Section("By class", tables, "Alerted is the share of a class's flows that got any attack label."),
        Section("Errors", errors, caption),
    ]
    text = (
        f"{evaluation.flow_count:,} labelled flows from {format_truncated_list(evaluation.files)}, "
        f"at threshold {evaluation.threshold:g}. Intervals count a flow and its copies as one draw."
    )
    return Page(f"Evaluation of {evaluation.model}", text, sections)
