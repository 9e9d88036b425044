"""The BentoML peer: a plain service, tuned for speed, that scores JSON records.

It has a route `/MODEL_ENGINE_MODE` for each directory in BASELINE_MODEL_PATHS, engine and batching mode.
"""

import os
from itertools import product
from pathlib import Path
from typing import Any

import bentoml

from loadtests.peer_model import ENGINE_TITLES, load_peer_model

MODE_OPTIONS: dict[str, dict[str, Any]] = {
    "direct": {},
    "batched": {"batchable": True, "max_batch_size": 4000, "max_latency_ms": 10_000},
}
MODELS = list(product(map(Path, os.environ["BASELINE_MODEL_PATHS"].split(os.pathsep)), ENGINE_TITLES))


def load_models(self: object) -> None:
    for directory, engine in MODELS:
        load_peer_model(directory, engine)


def build_api(directory: Path, engine: str, mode: str) -> tuple[str, Any]:
    async def score_records(self: object, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Score on the event loop, which avoids a thread handoff."""
        return load_peer_model(directory, engine).score_records(records)

    name = score_records.__name__ = f"{directory.name}_{engine}_{mode}"
    return name, bentoml.api(**MODE_OPTIONS[mode])(score_records)


APIS = dict(build_api(*model, mode) for model, mode in product(MODELS, MODE_OPTIONS))
BaselineService = bentoml.service(workers=1, logging={"access": {"enabled": False}})(
    type("BaselineService", (), {"__init__": load_models, "__module__": __name__, **APIS})
)
