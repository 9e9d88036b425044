"""The experiments by name. Imports are lazy, so that listing them does not load scikit-learn."""

from collections.abc import Callable
from typing import NamedTuple

lazy from training.experiments.specification import Experiment
lazy from training.experiments.studies import (
    drx,
    few_labels,
    held_out_families,
    label_fractions,
    linear_vs_nonlinear,
    semi_supervised_forest,
    tri_adaboost,
    unlabelled_gain,
    unseen_attacks,
)
lazy from training.experiments.studies.detection import study as detection


class RegistryEntry(NamedTuple):
    summary: str
    load_experiment: Callable[[], Experiment]


EXPERIMENTS = frozendict(
    {
        "detection": RegistryEntry(
            "Findings on whole captures, without labels and with twenty.", lambda: detection.EXPERIMENT
        ),
        "label-fractions": RegistryEntry(
            "Three methods at 1% to 100% labelled, against their baselines.",
            lambda: label_fractions.EXPERIMENT,
        ),
        "tri-adaboost": RegistryEntry(
            "STA on KDD Cup 1999, against tri-training of SVMs.", lambda: tri_adaboost.EXPERIMENT
        ),
        "semi-supervised-forest": RegistryEntry(
            "ssrf on KDD Cup 1999, half labelled.", lambda: semi_supervised_forest.EXPERIMENT
        ),
        "linear-vs-nonlinear": RegistryEntry(
            "Ten classifiers within and across two data sets.", lambda: linear_vs_nonlinear.EXPERIMENT
        ),
        "drx": RegistryEntry("DRX with SMOTE before and after the split.", lambda: drx.EXPERIMENT),
        "unlabelled-gain": RegistryEntry(
            "Each semi-supervised method against its baseline.", lambda: unlabelled_gain.EXPERIMENT
        ),
        "few-labels": RegistryEntry(
            "Suggested labels against random ones, on five data sets.", lambda: few_labels.EXPERIMENT
        ),
        "unseen-attacks": RegistryEntry(
            "auto on another file, with few, benign-only or all labels.", lambda: unseen_attacks.EXPERIMENT
        ),
        "held-out-families": RegistryEntry(
            "auto against two default forests, on unseen attack families.",
            lambda: held_out_families.EXPERIMENT,
        ),
    }
)
