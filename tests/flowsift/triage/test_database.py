import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from flowsift.errors import FlowsiftError
from flowsift.triage.database import DatabaseError, list_revisions, open_database
from flowsift.triage.detector_lock import DetectorRunningError, acquire_detector_lock
from flowsift.triage.tables import metadata


def test_migrations_produce_the_declared_schema(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_module_names_give_the_revisions_in_order():
    config = Config()
    config.set_main_option("script_location", "flowsift.triage:migrations")
    scripts = ScriptDirectory.from_config(config).walk_revisions()
    assert list_revisions() == [script.revision for script in scripts]


def test_current_schema_opens_without_alembic(tmp_path):
    path = str(tmp_path / "flowsift.db")
    with open_database(path):
        pass
    code = (
        "import sys; from flowsift.triage.database import open_database\n"
        "with open_database(sys.argv[1]): print('alembic' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "False\n"


def test_newer_schema_is_rejected(database, database_url):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with (
        pytest.raises(FlowsiftError, match="revision 9999, from a newer release"),
        open_database(database_url),
    ):
        pass


def test_default_database_is_private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with open_database() as database:
        path = database.sqlite_path
        assert path.is_relative_to(tmp_path)
        assert [file.stat().st_mode & 0o077 for file in (path.parent, path, path.with_suffix(".db-wal"))] == [
            0
        ] * 3


def test_file_that_is_not_a_database_is_unchanged(tmp_path):
    path = tmp_path / "conn.log"
    path.write_text("text " * 100)
    with pytest.raises(DatabaseError, match="not a database"), open_database(str(path)):
        pass
    assert path.read_text() == "text " * 100


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://flowsift:{}@{}/postgres",
        "postgresql://flowsift@{1}/postgres?password={0}",
        "postgresql://flowsift:a@{}@{}/postgres",
        "postgresql://flowsift:{}/{}",
        "postgresql:/flowsift:{}@{}/postgres",
        "mysql://flowsift:{}@{}/postgres",
    ],
)
def test_errors_omit_the_password(postgresql_server, template):
    url = template.format(password := "hunter2", postgresql_server.partition("@")[2])
    with pytest.raises(FlowsiftError) as caught, open_database(url):
        pass
    assert password not in "".join(traceback.format_exception(caught.value))


def test_second_detector_is_rejected_or_waits(database):
    def wait_for_lock():
        with acquire_detector_lock(database, wait=True):
            return is_released

    is_released = False
    with ThreadPoolExecutor() as executor, acquire_detector_lock(database):
        waiter = executor.submit(wait_for_lock)
        with pytest.raises(DetectorRunningError), acquire_detector_lock(database):
            pass
        with pytest.raises(TimeoutError):
            waiter.result(timeout=0.2)
        is_released = True
    assert waiter.result()


def test_detector_that_lost_its_session_cannot_write(postgresql_server):
    url = f"{postgresql_server}/postgres"
    with open_database(url) as database, acquire_detector_lock(database) as lock:
        with lock.write() as connection:
            process_id = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        with psycopg.connect(url) as administrator:
            administrator.execute("SELECT pg_terminate_backend(%s, 10000)", [process_id])
        for _ in range(2):
            with pytest.raises(DatabaseError), lock.write() as connection:
                connection.exec_driver_sql("SELECT 1")
