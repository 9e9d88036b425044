"""Fit the serving benchmark's models, save them for each server, and compute the expected verdicts."""

import gzip
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.csv

import flowsift
from flowsift.cli.output import print_message
from flowsift.layouts import kdd
from flowsift.runtime.cpu_limits import get_cpu_limit
from loadtests import baselines
from loadtests.request_builders import TOLERANCE, FlowSample

ZEEK_TYPES: frozendict[str, Callable[[str], Any]] = frozendict(
    time=float, interval=float, port=int, count=int, bool="T".__eq__
)


def read_kdd_records(data: Path) -> list[dict[str, Any]]:
    options = pyarrow.csv.ReadOptions(column_names=[*kdd.COLUMN_ORDER, "label", "difficulty"])
    table = pyarrow.csv.read_csv(data / "nsl-kdd/KDDTest+.txt.gz", options)
    return table.select(kdd.COLUMN_ORDER).to_pylist()


def read_zeek_records(data: Path) -> list[dict[str, Any]]:
    """Return the flows of two hosts' days, shuffled."""
    records = [record for path in sorted(data.glob("zeek/ctu-normal-*")) for record in _convert_log(path)]
    return random.Random(0).sample(records, len(records))


def _convert_log(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the records of a TSV log as Zeek's JSON writer would, without the labels."""
    header = {}
    for line in gzip.decompress(path.read_bytes()).decode().splitlines():
        cells = line.split("\t")
        if line.startswith("#"):
            header[cells[0]] = cells[1:]
            continue
        yield {
            name: ZEEK_TYPES.get(zeek_type, str)(cell)
            for name, zeek_type, cell in zip(header["#fields"], header["#types"], cells, strict=False)
            if cell not in ("-", "(empty)") and "label" not in name
        }


class Workload(NamedTuple):
    title: str
    method: str
    training_files: str
    read_records: Callable[[Path], list[dict[str, Any]]]


WORKLOADS = frozendict(
    zeek_auto=Workload("default, Zeek", "auto", "zeek/*.labeled.gz", read_zeek_records),
    kdd_auto=Workload("default, NSL-KDD", "auto", "nsl-kdd/KDDTrain+.txt.gz", read_kdd_records),
    kdd_drx=Workload("DRX, NSL-KDD", "drx", "nsl-kdd/KDDTrain+.txt.gz", read_kdd_records),
)


def _fit_and_save(name: str, data: Path, model_directory: Path) -> None:
    workload = WORKLOADS[name]
    print_message(f"Fitting {name}; caching it in {model_directory}")
    paths = sorted(data.glob(workload.training_files))
    baseline = baselines.fit_baseline(paths, workload.method, n_jobs=get_cpu_limit())
    encoder = baseline.encoder
    model_directory.mkdir(parents=True, exist_ok=True)
    baselines.save_baseline(
        baseline,
        name,
        model_directory,
        lambda _: (),
        layout=baseline.layout.name,
        hashed_categories=list(zip(encoder.text_names, encoder.ranked, encoder.spare_codes, strict=True)),
        novelty_interaction=baseline.ensemble.novelty_interaction,
    )


def prepare_workload(name: str, data: Path, work_directory: Path) -> FlowSample:
    """Return flows with the Python API's verdicts, the reference for all servers."""
    os.environ["BENTOML_HOME"] = str(work_directory / "store")
    if not (work_directory / name / "encoding.json").exists():
        _fit_and_save(name, data, work_directory / name)
    detector, records = flowsift.load(f"{name}:latest"), WORKLOADS[name].read_records(data)
    verdicts = detector.score_batch(detector.reader.read_records(records))
    probabilities = detector.engine.predict_proba(verdicts.matrix)
    second, first = np.sort(probabilities[:, 1:])[:, -2:].T
    # Exclude rejected records, and ties, whose label depends on rounding.
    margins = [abs(verdicts.score - 0.5), abs(probabilities[:, 0] - 0.5)]
    margins.append(np.where(verdicts.attack, first - second, 1))
    rows = np.flatnonzero(np.min(margins, axis=0) >= TOLERANCE)
    labels = [verdicts.classes[label] for label in verdicts.label[rows]]
    return FlowSample(
        [records[row] for row in rows], verdicts.matrix[rows], labels, verdicts.score[rows], model=name
    )
