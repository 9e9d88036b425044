"""Fit one estimator and compile it for the scoring engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from flowsift.datasets.rows import DeduplicatedRows, LabelSource
from flowsift.engine import Engine
from flowsift.errors import FlowsiftError
from flowsift.features.encoder import FeatureEncoder
from flowsift.models.refinement import ScoreRefinement
from flowsift.runtime.allocator import release_freed_memory
from flowsift.runtime.cpu_limits import get_cpu_limit
from flowsift.schema.class_indices import UNLABELLED_INDEX
from flowsift.schema.class_names import UNKNOWN
from flowsift.schema.label_words import BENIGN, UNLABELLED
from flowsift.schema.parsing import factorize_column
from flowsift.scoring.verdicts import DEFAULT_THRESHOLD, classify_rows
from training.compiling import compile_estimator
from training.compiling.verification import verify_engine
from training.methods import registry
from training.pipeline.threshold_calibration import ThresholdCalibration, calibrate_threshold

MAX_CLASSES = 100
MAX_REPEATS = 8
LABELLING_INSTRUCTIONS = (
    "`flowsift suggest FILE --count 100 --output queue.csv`, fill in the queue's label column, "
    "and train with `--labels queue.csv`"
)


@dataclass(frozen=True)
class EstimatorConfig:
    method: str
    parameters: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    supervised: bool = False  # fit the method's supervised base instead
    max_false_alarms: float | None = None

    def create_estimator(self, categorical: tuple[int, ...] = ()) -> Any:
        reserved_parameters = {
            "categorical": categorical,
            "random_state": self.seed,
            "n_jobs": get_cpu_limit(),
        }
        estimator = registry.make_estimator(self.method, **self.parameters, **reserved_parameters)
        return estimator.supervised_base() if self.supervised else estimator


@dataclass(frozen=True)
class FittedModel:
    config: EstimatorConfig
    encoder: FeatureEncoder
    classes: tuple[str, ...]
    engine: Engine
    calibration: ThresholdCalibration | None
    description: str
    label_counts: dict[str, int]  # by class, including the oracle's answers
    unlabelled_count: int
    answer_count: int | None  # None unless the method is an active learner
    query_hashes: np.ndarray  # hashes of the rows that an active learner without an oracle queries
    refinement: ScoreRefinement | None = None
    notes: Sequence[str] = ()  # for the model card

    @property
    def threshold(self) -> float:
        return self.calibration.threshold if self.calibration else DEFAULT_THRESHOLD

    def classify_rows(self, rows: DeduplicatedRows) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's predicted class name and attack score."""
        class_indices, scores = classify_rows(
            self.engine, self.encoder.transform(rows.features), self.threshold, refinement=self.refinement
        )
        return np.array([*self.classes, UNKNOWN], object)[class_indices], scores


def fit_model(
    rows: DeduplicatedRows, config: EstimatorConfig, oracle_labels: np.ndarray | None = None
) -> FittedModel:
    """Encode `rows`, fit and compile the estimator, and calibrate its threshold if `config` requires it.

    `oracle_labels` holds each row's true label. Only an active learner reads them, for the rows it queries.
    """
    classes = list_class_names(rows)
    if len(classes) == 1 and config.method != "auto":
        raise FlowsiftError(
            f"there is only one class, benign, but --method {config.method} needs labelled attacks. "
            f"Use --method auto, or run {LABELLING_INSTRUCTIONS}"
        )
    indices = _select_training_indices(rows)
    is_first_repeat = np.diff(indices, prepend=-1) > 0
    label_sources = rows.label_sources[indices]
    if (rows.labelled if oracle_labels is None else oracle_labels != UNLABELLED).all():
        # Label files that cover every flow have no selection bias.
        label_sources = np.where(label_sources == LabelSource.CHOSEN, LabelSource.COLUMN, label_sources)
    rows = rows.take(indices)

    encoder = FeatureEncoder.fit(rows.features)
    X, y = encoder.transform(rows.features), _encode_labels(rows.labels, classes)
    estimator = config.create_estimator(encoder.categorical)
    is_active_learner = has_fit_parameter(estimator, "oracle") and not config.supervised
    oracle = None
    if is_active_learner and oracle_labels is not None:
        oracle = _encode_labels(oracle_labels[indices], classes).take
    release_freed_memory()
    estimator.fit(X, y, **({"oracle": oracle} if oracle else {}))
    engine = compile_estimator(estimator)
    verify_engine(engine, estimator, X)

    labels = rows.labels.copy()
    if is_active_learner and oracle_labels is not None:
        labels[estimator.asked_] = oracle_labels[indices[estimator.asked_]]
    labels = labels[is_first_repeat]
    model = FittedModel(
        config=config,
        encoder=encoder,
        classes=classes,
        engine=engine,
        calibration=None,
        description=getattr(estimator, "description_", None) or estimator.__doc__.partition("\n")[0],
        label_counts={name: int((labels == name).sum()) for name in classes},
        unlabelled_count=int((labels == UNLABELLED).sum()),
        answer_count=estimator.n_answers_ if is_active_learner else None,
        query_hashes=rows.row_hashes[estimator.questions_] if is_active_learner else rows.row_hashes[:0],
    )
    if config.max_false_alarms is None:
        return model
    del estimator  # release it before calibration fits another
    calibration = calibrate_threshold(
        config.create_estimator(encoder.categorical),
        X,
        y,
        config.max_false_alarms,
        counts=rows.counts * is_first_repeat,
        times=np.nan_to_num(rows.times) if rows.has_timestamps else None,
        seed=config.seed,
        label_sources=label_sources,
        final_engine=engine,
        oracle=oracle,
    )
    return replace(model, calibration=calibration)


def list_class_names(rows: DeduplicatedRows) -> tuple[str, ...]:
    """Return benign, then any attack classes. Raise unless the labels include benign."""
    names = set(rows.labels) - {UNLABELLED}
    attacks = sorted(names - {BENIGN})
    if not names:
        raise FlowsiftError(
            "no flow has a label. Name the column with --label-column, pass --assume-benign if the logs are "
            f"mostly clean, or run {LABELLING_INSTRUCTIONS}"
        )
    if BENIGN not in names:
        raise FlowsiftError(
            f"no flow is labelled benign, only {', '.join(attacks[:5])}. If one of these labels means "
            "benign, name it with --benign-label; if the unlabelled flows are benign, pass --assume-benign. "
            f"To get benign labels, run {LABELLING_INSTRUCTIONS}"
        )
    if len(attacks) >= MAX_CLASSES:
        raise FlowsiftError(
            f"there are {len(names):,} classes, and the limit is {MAX_CLASSES}; "
            "check --label-column, or use --classes binary"
        )
    return (BENIGN, *attacks)


def _encode_labels(labels: np.ndarray, classes: tuple[str, ...]) -> np.ndarray:
    names, codes = factorize_column(labels)
    return np.array([classes.index(name) if name in classes else UNLABELLED_INDEX for name in names])[codes]


def _select_training_indices(rows: DeduplicatedRows) -> np.ndarray:
    """Return each row's index once or, if duplicates have conflicting labels, in proportion to their counts.

    Unlabelled duplicates of labelled rows are dropped.
    """
    labelled = np.flatnonzero(rows.labelled)
    labelled_hashes, group = np.unique(rows.row_hashes[labelled], return_inverse=True)
    min_counts = np.full(len(labelled_hashes), np.inf)
    np.minimum.at(min_counts, group, rows.counts[labelled])
    repeats = np.where(np.isin(rows.row_hashes, labelled_hashes), 0, 1)
    repeats[labelled] = np.minimum((rows.counts[labelled] / min_counts[group]).round(), MAX_REPEATS)
    return np.repeat(np.arange(len(rows)), repeats)
