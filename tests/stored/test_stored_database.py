"""A database and flow store of simulated traffic, as the first release with them wrote them."""

import shutil
from pathlib import Path

from flowsift.triage.database import open_database
from flowsift.triage.decisions import list_effective_decisions
from flowsift.triage.manifest import get_detector_status
from flowsift.triage.outbox import list_pending_events
from tests.helpers.sensor_logs import append_text, assert_equals_batch_run, make_conn_line, run_update


def test_stored_database_migrates_and_continues_from_its_checkpoints(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("database-1"), tmp_path / "copy")
    append_text(directory / "logs" / "conn.log", make_conn_line(241))
    with open_database(str(directory / "flowsift.db")) as database:
        cycle = run_update(database, directory / "logs")
        assert (cycle.new_flow_count, cycle.rejected_count) == (1, 0)
        assert_equals_batch_run(database, directory / "logs")
        with database.read() as connection:
            (decision,) = list_effective_decisions(connection)
            assert (decision.verdict, decision.snapshot["src_ip"]) == ("malicious", "10.0.0.5")
            assert list_pending_events(connection, "siem")[0].kind == "opened"
            assert get_detector_status(connection).details["rejected_rows"] == 1
