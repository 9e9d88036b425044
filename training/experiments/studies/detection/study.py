"""The declaration of the detection experiment."""

from collections.abc import Iterator
from functools import partial

from training.experiments.specification import Experiment, ExperimentScale, Trial
from training.experiments.studies.detection.capture_trials import run_capture_trial, run_held_out_trial
from training.experiments.studies.detection.captures import CAPTURES
from training.experiments.studies.detection.merged_network import run_merged_trial
from training.experiments.studies.detection.sections import build_sections
from training.experiments.studies.detection.simulated_beacons import run_simulated_trial

QUICK_GROUPS = ("ctu-botnet", "iot-benign")
NOTES = (
    "The detectors' weights and a finding model's similarity scales were set with these captures in view, "
    "so the figures are optimistic, also those with captures held out.",
    "All settings are the defaults, except that internet-server and ctu-normal name their local networks.",
    "An attack is a known behaviour, traffic to a destination that the publishers label malicious, or "
    "probing from the Internet. Every other finding counts as benign. "
    "Zetaswitch's channel is model-labelled.",
    "The merged network has the first 24 hours of each capture, with distinct local addresses. Its decisions "
    "come from the network that they re-rank, so only unlabelled findings are counted.",
    "The RITA-style score ranks address pairs by beaconing, open time and prevalence. It approximates "
    "RITA 5, which was not run, and omits its bonus for new destinations, which needs a week of data.",
)


def generate_trials(scale: ExperimentScale) -> Iterator[Trial]:
    captures = scale.select_value(
        tuple(capture for capture in CAPTURES if capture.group in QUICK_GROUPS), CAPTURES
    )
    seed_count = scale.select_value(1, 5)
    for capture in captures:
        yield partial(run_capture_trial, capture=capture)
    yield partial(run_held_out_trial, captures=captures)
    yield partial(run_merged_trial, captures=captures, seed_count=seed_count)
    for seed in range(seed_count):
        yield partial(run_simulated_trial, seed=seed)


EXPERIMENT = Experiment(
    title="Findings on whole captures",
    description="The ranking of `flowsift detect` without labels, and after a few decisions.",
    sources=[capture.source for capture in CAPTURES],
    generate_trials=generate_trials,
    build_sections=build_sections,
    list_deviations=lambda scale: NOTES,
)
