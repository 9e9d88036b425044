"""Build the manifest of a fitted model: provenance, metrics and the drift reference."""

from importlib.metadata import version

import numpy as np
import sklearn
import xgboost

from flowsift.layouts import canonical
from flowsift.models import drift
from flowsift.models.manifest import Manifest, Provenance, StoredLayout
from flowsift.models.metrics_summary import MetricsSummary
from training.pipeline.config import RESERVED_PARAMETERS
from training.pipeline.data import TrainingData
from training.pipeline.fit import FittedModel
from training.pipeline.request import TrainingOptions

REFERENCE_SAMPLE_SIZE = 100_000


def build_manifest(
    data: TrainingData,
    options: TrainingOptions,
    model: FittedModel,
    validation_description: str,
    metrics: MetricsSummary | None,
) -> Manifest:
    dataset, config = data.dataset, model.config
    # Sample by flow count, so that the reference represents the traffic and not its distinct rows.
    weights = dataset.compute_weights()
    draw_counts = np.random.default_rng(0).multinomial(REFERENCE_SAMPLE_SIZE, weights / weights.sum())
    weights = weights if len(weights) <= REFERENCE_SAMPLE_SIZE else draw_counts
    sample, weights = dataset.rows.take(weights > 0), weights[weights > 0]
    scores, is_unlabelled = model.classify_rows(sample)[1], ~sample.labelled
    alert_rate = (
        np.average(scores[is_unlabelled] >= model.threshold, weights=weights[is_unlabelled])
        if is_unlabelled.any()
        else None
    )
    notes = [*model.notes, *([model.calibration.describe()] if model.calibration else [])]
    if model.answer_count is not None:
        notes.append(
            f"The oracle answered {model.answer_count} queries." if model.answer_count else "no queries made"
        )
    if options.label_fraction is not None:
        notes.append(f"All but {options.label_fraction:.2%} of the training labels were hidden on purpose.")
    parameters = config.create_estimator().get_params(deep=False)
    return Manifest(
        format=_select_format(model, dataset.layout.name),
        method=config.method,
        description=model.description,
        layout=StoredLayout.from_layout(dataset.layout),
        classes=model.classes,
        class_mode=options.class_mode,
        threshold=model.threshold,
        encoder=model.encoder,
        metrics=metrics,
        refinement=model.refinement,
        training_sketch=dataset.sketch,
        drift=drift.build_reference(
            model.encoder.transform(sample.features), scores, model.encoder.categorical, weights
        ),
        provenance=Provenance(
            files=dataset.files,
            flow_count=sum(dataset.flow_count.values()),
            rejected_count=dataset.rejected_count,
            row_count=len(dataset.rows),
            label_counts=model.label_counts,
            unlabelled_count=model.unlabelled_count,
            excluded_columns=dataset.excluded_columns,
            seed=options.seed,
            parameters={name: value for name, value in parameters.items() if name not in RESERVED_PARAMETERS},
            validation=validation_description,
            pool_alert_share=None if alert_rate is None else float(alert_rate),
            max_false_alarms=options.max_false_alarms,
            notes=[*notes, *data.notes],
            versions={
                "flowsift": version("flowsift"),
                "scikit-learn": sklearn.__version__,
                "xgboost": xgboost.__version__,
            },
        ),
    )


def _select_format(model: FittedModel, layout_name: str) -> int:
    """Return the earliest format that can hold `model`."""
    if model.engine.ensemble.novelty_interaction is not None:
        return 3
    return 2 if model.refinement or layout_name == canonical.LAYOUT.name else 1
