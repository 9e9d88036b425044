"""Time alerts in this checkout or in release 0.1.0, whichever runs this script. See `bench_alerts`.

Each input line is `MODEL PATH`, for a file of JSON records. Each output line is a JSON object.
"""

import json
import sys
import time
from functools import cache
from pathlib import Path
from typing import Any

import flowsift
import flowsift.alerts

REPEAT_COUNT = 3


def measure_request(detector: Any, body: bytes) -> dict[str, Any]:
    if hasattr(flowsift.alerts, "make_events"):  # the names of 0.1.0
        read_json, score_batch, build_events = detector.read_json, detector.judge, flowsift.alerts.make_events
    else:
        from flowsift.alerts.events import build_events

        read_json, score_batch = detector.reader.read_json, detector.score_batch
    seconds: dict[str, list[float]] = {"scoring": [], "alerts": []}
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        verdicts = score_batch(read_json(body), threads=1)  # a batch caches what alerts compute from it
        scored_time = time.process_time()
        events = build_events(verdicts, "ocsf")
        seconds["alerts"].append(time.process_time() - scored_time)
        seconds["scoring"].append(scored_time - start_time)
    documents = [json.loads(event.json) for event in events.items]
    return {name: min(values) for name, values in seconds.items()} | {"events": documents}


if __name__ == "__main__":
    load_detector = cache(flowsift.load)
    for line in sys.stdin:
        model, path = line.rstrip("\n").split(" ", 1)
        print(json.dumps(measure_request(load_detector(model), Path(path).read_bytes())), flush=True)
