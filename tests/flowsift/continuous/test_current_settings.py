import os
import shutil
from pathlib import Path

import pyarrow as pa

from flowsift.continuous.current_settings import CurrentSettings
from flowsift.continuous.loop import DetectorSettings, UpdateCycle
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.update import open_detector
from flowsift.models.store import ModelStore
from flowsift.models.tag import get_triage_model_name
from flowsift.scoring.detector import load_detector
from flowsift.triage.findings import read_findings
from flowsift.triage.suppressions import Conditions, create_rule, revoke_rule
from tests.helpers.sensor_logs import make_conn_log

CANONICAL_DIRECTORY = Path(__file__).parents[2] / "stored/format-2/canonical"


def test_rules_indicators_and_promotions_apply_from_the_next_update(
    sqlite_database, empty_store, cli, tmp_path
):
    def update_findings():
        cycle.run_update()
        with sqlite_database.read() as connection:
            return set(read_findings(connection)["type"].to_pylist())

    (logs := tmp_path / "logs").mkdir()
    (logs / "conn.log").write_text(make_conn_log(range(100)))
    (indicators := tmp_path / "indicators.txt").write_text("192.0.2.1\n")
    current = CurrentSettings((), (), [indicators], None)
    with open_detector(sqlite_database) as detector:
        cycle = UpdateCycle(sqlite_database, detector, current, DetectorSettings([str(logs)]))
        assert update_findings() & {"port_scan", "indicator"} == {"port_scan"}

        indicators.write_text("93.184.216.1\n")
        os.utime(indicators, (0, 0))  # as a copy that preserves times does
        with sqlite_database.write() as connection:
            conditions = Conditions(src_network="10.0.0.5")
            rule_id = create_rule(connection, conditions, reason="scanner", author="test", expires_at=None)
        assert update_findings() & {"port_scan", "indicator"} == {"indicator"}

        with sqlite_database.write() as connection:
            revoke_rule(connection, rule_id, "test")
        cli("models", "import", CANONICAL_DIRECTORY / "model.bentomodel")
        store, name = ModelStore(), get_triage_model_name("flows", detector.store.store_id)
        store.promote_model(store.save_model(name, load_detector("canonical-model").bundle))
        shutil.copy(CANONICAL_DIRECTORY / "zeek.jsonl", logs)
        assert update_findings() >= {"port_scan", "indicator", "model"}
    flows = pa.concat_tables(FlowReader(sqlite_database).read_all_flows())
    assert set(flows["predicted_class"].drop_null().to_pylist()) == {"brute-force", "portscan", "c&c"}
