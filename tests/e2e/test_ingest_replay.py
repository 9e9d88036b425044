"""Three days of a real server's traffic, through /ingest and the detector, as the SIEM receives them."""

import gzip
import json
from itertools import batched

import flowsift
from flowsift.continuous.loop import DetectorSettings, run_detector_once
from flowsift.outputs.settings import OutputSettings
from flowsift.triage.database import open_database
from tests.helpers.sensor_logs import make_conn_log
from tests.helpers.service_process import start_service
from tests.helpers.stored_findings import read_stored_flows

BATCH_ROWS = 200
HOURS_PER_UPDATE = 12
SCAN_FLOWS_PER_UPDATE = 100


def split_log(path):
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    header = b"".join(line for line in lines if line.startswith(b"#") and not line.startswith(b"#close"))
    rows = (line for line in lines if not line.startswith(b"#"))
    return [header + b"".join(batch) for batch in batched(rows, BATCH_ROWS, strict=False)]


def test_internet_server_sends_at_most_50_events(data, tmp_path):
    logs = sorted((data / "captures/internet-server").glob("*/conn.*"))
    store, events_path = str(tmp_path / "store"), tmp_path / "events.jsonl"
    outputs = {"siem": OutputSettings(output="file", path=events_path, format="ocsf")}
    settings = DetectorSettings(database_url=str(tmp_path / "db"), store_location=store, outputs=outputs)
    with start_service(env={"FLOWSIFT_FLOW_STORE": store}, stdout=events_path) as service:
        for index, paths in enumerate(batched(logs, HOURS_PER_UPDATE, strict=False)):
            for body in (body for path in paths for body in split_log(path)):
                assert service.http.post("/v1/ingest", content=body).json()["rejected"] == 0
            # A growing internal scan is the positive control: without it, a broken output would pass.
            scan_indices = range(0, 2 * SCAN_FLOWS_PER_UPDATE * (index + 1), 2)
            service.http.post("/v1/ingest", content=make_conn_log(scan_indices)).raise_for_status()
            run_detector_once(settings)
    with open_database(settings.database_url) as database:
        assert len(read_stored_flows(database)) == len(flowsift.read_flows(logs)) + len(scan_indices)
    events = [json.loads(line) for line in events_path.read_text().splitlines()]
    assert any("10.0.0.5" in json.dumps(event) and event["severity_id"] >= 3 for event in events)
    assert len(events) <= 50
