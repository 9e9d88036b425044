"""Run an experiment's trials, with one checkpoint per trial so that an interrupted run can resume."""

import hashlib
import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

import msgspec
import xgboost
from threadpoolctl import threadpool_limits

from flowsift.runtime.filesystem import write_atomically
from flowsift.runtime.parallel import map_in_order
from flowsift.runtime.progress import track_progress
from training.experiments.results import TrialResult, TrialResultSet
from training.experiments.specification import Experiment, ExperimentScale, Trial

logger = logging.getLogger(__name__)

SOURCE_ROOT = Path(__file__).parents[2]
LIBRARIES = ("flowsift", "numba", "numpy", "pyarrow", "scikit-learn", "scipy")


def run_experiment(
    experiment: Experiment,
    data_directory: Path,
    scale: ExperimentScale,
    checkpoint_directory: Path,
    worker_count: int = 1,
    cluster: str | None = None,
    max_seeds: int | None = None,
) -> TrialResultSet:
    """Return the results of all trials. They do not depend on the worker or on the execution order."""
    trials = list(experiment.generate_trials(scale))
    if max_seeds:
        trials = [trial for trial in trials if getattr(trial, "keywords", {}).get("seed", 0) < max_seeds]
    input_hash = (
        _hash_files(path for source in experiment.sources for path in source.list_files(data_directory))
        + _hash_source_code()
    )
    paths = [
        checkpoint_directory / f"{_hash_text(input_hash + _format_trial_key(trial))}.json" for trial in trials
    ]
    completed = {path: results for path in paths if (results := _read_checkpoint(path)) is not None}
    pending = {path: trial for path, trial in zip(paths, trials, strict=True) if path not in completed}
    logger.info(
        f"{len(trials):,} trials" + (f", of which {len(completed):,} are already done." if completed else ".")
    )
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    outcomes = map_in_order(
        partial(_run_trial, data_directory.resolve()), pending.values(), cluster, worker_count
    )
    with track_progress("Running trials", total=len(pending)) as advance:
        for encoded, path in zip(outcomes, pending, strict=True):
            with write_atomically(path) as file:
                file.write(encoded)
            completed[path] = msgspec.json.decode(encoded, type=list[TrialResult])
            for last in completed[path][-1:]:
                logger.info(
                    f"[{len(completed)}/{len(trials)}] {last.dataset}, {last.setting}, {last.protocol}"
                )
            advance()
    return TrialResultSet([result for path in paths for result in completed[path]])


def get_library_versions() -> dict[str, str]:
    # XGBoost's distribution name differs between platforms.
    python = ".".join(map(str, sys.version_info[:3]))
    return {"python": python, **{name: version(name) for name in LIBRARIES}, "xgboost": xgboost.__version__}


def _run_trial(data_directory: Path, trial: Trial) -> bytes:
    # Multithreaded summation order changes rounding, and therefore the fitted model.
    with threadpool_limits(1):
        return msgspec.json.encode(list(trial(data_directory)), enc_hook=lambda number: number.item())


def _read_checkpoint(path: Path) -> list[TrialResult] | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=list[TrialResult])
    return None


def _format_trial_key(trial: Trial) -> str:
    assert isinstance(trial, partial)
    return repr((trial.func.__module__, trial.func.__qualname__, trial.args, trial.keywords))


def _hash_source_code() -> str:
    """Any source change, such as a new default parameter, invalidates the checkpoints."""
    files = sorted(
        path for package in ("flowsift", "training") for path in (SOURCE_ROOT / package).rglob("*.py")
    )
    return _hash_files(files) + repr(get_library_versions())


def _hash_files(paths: Iterable[Path]) -> str:
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return _hash_text(" ".join(digests))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
