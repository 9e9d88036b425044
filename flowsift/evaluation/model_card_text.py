"""Format a model card for the terminal."""

import textwrap
from collections.abc import Iterable

from flowsift.evaluation.formatting import describe_calibration, format_percent, format_summary
from flowsift.evaluation.model_card import ModelCard
from flowsift.runtime.text import (
    escape_control_characters,
    format_table,
    format_truncated_list,
    group_names_by_reason,
)

LINE_WIDTH = 100
NO_CALIBRATION = (
    "None: scores are not probabilities. Calibration needs an audit with attacks and benign flows."
)


def format_model_card(card: ModelCard) -> str:
    provenance, budget = card.provenance, card.provenance.max_false_alarms
    data = (
        f"{provenance.flow_count:,} {card.layout} flows in {format_truncated_list(provenance.files)}. "
        f"Distinct rows used: {provenance.row_count:,}. Rows rejected: {provenance.rejected_count:,}."
    )
    label_rows = [[name, f"{count:,}"] for name, count in provenance.label_counts.items()]
    unlabelled = f"Unlabelled rows: {provenance.unlabelled_count:,}."
    if provenance.pool_alert_share is not None:
        unlabelled += f" {format_percent(provenance.pool_alert_share)} of the unlabelled flows would alert."
    threshold_source = f"from a false-alarm budget of {format_percent(budget)}" if budget else "the default"
    if card.metrics:
        validation = _wrap_paragraphs([f"Measured on {provenance.validation}."])
        results = f"{validation}\n\n{format_summary(card.metrics)}"
    else:
        results = _wrap_paragraphs([provenance.validation or "not estimated"])
    parameters = {**provenance.parameters, "seed": provenance.seed}
    environment = [
        ", ".join(f"{name} {version}" for name, version in provenance.versions.items()),
        ", ".join(f"{name}={value}" for name, value in parameters.items()),
    ]
    sections = {
        "Method": _wrap_paragraphs([card.method, card.description, *provenance.notes]),
        "Data": _wrap_paragraphs([data]),
        "Labels": f"{format_table(['class', 'rows'], label_rows)}\n{unlabelled}",
        f"Features ({len(card.features)})": _wrap_paragraphs([", ".join(card.features)]),
        "Left out": _wrap_paragraphs(group_names_by_reason(provenance.excluded_columns) or ["nothing"]),
        "Threshold": f"A flow alerts when its score is {card.threshold:g} or more ({threshold_source}).",
        "Calibration": _wrap_paragraphs(
            [describe_calibration(card.calibration) if card.calibration else NO_CALIBRATION]
        ),
        "Held-out results": results,
        "Blind spots": _wrap_paragraphs(card.false_negatives, "- "),
        "False positives": _wrap_paragraphs(card.false_positives, "- "),
        "Made with": _wrap_paragraphs(environment),
    }
    title = card.model + (" (promoted)" if card.promoted else "")
    return "\n\n".join(
        [title, *(f"{name}\n{textwrap.indent(text, '  ')}" for name, text in sections.items())]
    )


def _wrap_paragraphs(paragraphs: Iterable[str], bullet: str = "") -> str:
    wrapper = textwrap.TextWrapper(LINE_WIDTH, bullet, " " * len(bullet), break_on_hyphens=False)
    return "\n".join(wrapper.fill(escape_control_characters(text)) for text in paragraphs if text)
