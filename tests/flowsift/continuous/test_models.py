from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flowsift.analysis.run import detect_in_files
from flowsift.analysis.settings import load_detection_settings
from flowsift.continuous.current_settings import CurrentSettings
from flowsift.continuous.loop import DetectorSettings, UpdateCycle
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.update import open_detector
from flowsift.models.store import ModelStore
from flowsift.triage.findings import read_findings
from flowsift.triage.manifest import get_detector_status
from tests.helpers.canonical_flows import build_flow_table, make_periodic_flows
from tests.helpers.findings import AGENT_PORT
from tests.helpers.sensor_logs import AWS_HEADER, backdate_file, make_aws_line, run_update

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


def test_native_flow_model_gives_the_batch_findings(sqlite_database, zeek_log, zeek_model):
    run_update(sqlite_database, zeek_log, models=[zeek_model])
    flows = pa.concat_tables(FlowReader(sqlite_database).read_all_flows())
    assert 0 < flows["predicted_class"].null_count < len(flows)
    expected, _ = detect_in_files([str(zeek_log)], load_detection_settings(models=[zeek_model]))
    with sqlite_database.read() as connection:
        assert read_findings(connection).to_pylist() == expected.findings.to_pylist()


def test_finding_model_reranks_and_a_promotion_is_picked_up(sqlite_database, empty_store, cli, tmp_path):
    (archive,) = (STORED_DIRECTORY / "format-2-findings").glob("*.bentomodel")
    cli("models", "import", archive)
    store, path = ModelStore(), tmp_path / "flows.parquet"
    (name,) = store.list_names()
    flows = make_periodic_flows(61, 305, 0.1, src_ip="10.0.1.1", dst_ip="198.51.100.1", dst_port=AGENT_PORT)
    pq.write_table(build_flow_table(flows), path)
    backdate_file(path)
    current = CurrentSettings((), [name], (), None)
    promoted_tag = store.save_model(name, current.settings.finding_model.bundle)
    with open_detector(sqlite_database) as detector:
        cycle = UpdateCycle(sqlite_database, detector, current, DetectorSettings([str(path)]))
        cycle.run_update()
        assert current.model_tags != [promoted_tag]
        store.promote_model(promoted_tag)
        cycle.run_update()
    expected, _ = detect_in_files([str(path)], load_detection_settings(models=[promoted_tag]))
    with sqlite_database.read() as connection:
        assert get_detector_status(connection).details["models"] == [promoted_tag]
        findings = read_findings(connection).to_pylist()
    assert findings == expected.findings.to_pylist()
    assert any(promoted_tag in finding["evidence"]["explanation"] for finding in findings)


def test_native_flow_model_that_matches_no_source_is_reported(
    sqlite_database, zeek_log, zeek_model, tmp_path
):
    (path := tmp_path / "vpc.log").write_text(AWS_HEADER + make_aws_line(1))
    assert (
        "scores Zeek conn.log records" in run_update(sqlite_database, path, models=[zeek_model]).model_error
    )
    assert not run_update(sqlite_database, path, zeek_log, models=[zeek_model]).model_error
