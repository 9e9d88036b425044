"""The model card: method, training data, metrics and limitations. It serialises as `models show --json`."""

import msgspec

from flowsift.evaluation.formatting import format_percent
from flowsift.models.bundle import Bundle
from flowsift.models.manifest import Provenance
from flowsift.models.metrics_summary import MetricsSummary
from flowsift.models.model_layout import list_required_fields
from flowsift.models.score_calibration import ScoreCalibration
from flowsift.models.store import ModelStore
from flowsift.models.stored_model import StoredModel
from flowsift.schema.class_names import ClassMode
from flowsift.schema.label_words import BENIGN

MIN_LABELS_PER_CLASS = 10
MIN_ALERT_RATE = 0.9


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    model: str
    created: str
    promoted: bool
    method: str
    description: str
    layout: str
    classes: list[str]
    class_mode: ClassMode
    novelty: bool
    threshold: float
    calibration: ScoreCalibration | None
    required_fields: list[str]
    features: list[str]
    provenance: Provenance = msgspec.field(name="training")
    metrics: MetricsSummary | None
    false_negatives: list[str] = msgspec.field(name="blind_spots")
    false_positives: list[str]


def build_model_card(store: ModelStore, model: StoredModel) -> ModelCard:
    bundle = model.read_bundle()
    manifest = bundle.manifest
    return ModelCard(
        model=model.tag,
        created=model.created.isoformat(),
        promoted=store.get_promoted_version(model.name) == model.version,
        method=manifest.method,
        description=manifest.description,
        layout=manifest.layout.name,
        classes=list(manifest.classes),
        class_mode=manifest.class_mode,
        novelty=bundle.ensemble.novelty is not None and not manifest.refinement,
        threshold=manifest.threshold,
        calibration=manifest.calibration,
        required_fields=list_required_fields(manifest),
        features=list(manifest.encoder.names),
        provenance=manifest.provenance,
        metrics=manifest.metrics,
        false_negatives=_describe_false_negatives(bundle),
        false_positives=_describe_false_positives(bundle),
    )


def _describe_false_negatives(bundle: Bundle) -> list[str]:
    metrics, attack_classes = bundle.manifest.metrics, bundle.manifest.classes[1:]
    if bundle.manifest.refinement:
        return [
            "An attack that resembles findings labelled benign gets a lower score.",
            "The model cannot report a behaviour that no detector found.",
        ]
    if bundle.ensemble.novelty is None:
        notes = ["An attack of an unlabelled class alerts only if it resembles a labelled attack."]
    elif not attack_classes:
        notes = [
            "Trained without attack labels, so the detection rate is not measured and no attack is named.",
            "An attack is missed if its flows resemble benign flows.",
        ]
    else:
        notes = ["An attack of an unlabelled class is missed if its flows resemble benign flows."]
    measured = {name: row for name, row in metrics.per_class.items() if row.flow_count} if metrics else {}
    notes += [
        f"{name}: {format_percent(row.alert_rate)} of {row.flow_count:,} held-out flows alerted."
        for name, row in measured.items()
        if name != BENIGN and (row.alert_rate or 0) < MIN_ALERT_RATE
    ]
    label_counts = bundle.manifest.provenance.label_counts
    if rare := [name for name in attack_classes if label_counts.get(name, 0) < MIN_LABELS_PER_CLASS]:
        notes.append(f"Trained on fewer than {MIN_LABELS_PER_CLASS} labels each: {', '.join(rare)}.")
    if metrics and (unmeasured := [name for name in attack_classes if name not in measured]):
        notes.append(f"Not measured, as no flow was held out: {', '.join(unmeasured)}.")
    return [*notes, "Each flow is classified independently, without its payload."]


def _describe_false_positives(bundle: Bundle) -> list[str]:
    metrics, rate_note = bundle.manifest.metrics, "The rate is not estimated."
    if metrics and metrics.false_alarm_rate_interval:
        predictions = zip(metrics.confusion.classes[1:], metrics.confusion.counts[0][1:], strict=True)
        errors = {name: count for name, count in sorted(predictions, key=lambda item: -item[1]) if count}
        detail = ", ".join(f"{count:,} as {name}" for name, count in errors.items())
        upper_bound = metrics.false_alarm_rate_interval[1]
        rate_note = (
            f"{sum(errors.values()):,} of {metrics.benign_count:,} held-out benign flows alerted"
            f"{detail and ': ' + detail}. "
            f"On similar traffic, expect up to {10_000 * upper_bound:,.0f} in 10,000."
        )
    label_count = bundle.manifest.provenance.label_counts.get(BENIGN, 0)
    has_pool = bundle.ensemble.novelty_interaction and bundle.manifest.provenance.unlabelled_count
    pool = " and its unlabelled rows" if has_pool else ""
    outcome = "may alert" if bundle.ensemble.novelty is None else "may alert as `unknown`"
    if bundle.manifest.refinement:
        outcome = "keeps its built-in score"
    return [
        rate_note,
        f"Benign traffic unlike its {label_count:,} benign labels{pool}, such as a new service, {outcome}.",
    ]
