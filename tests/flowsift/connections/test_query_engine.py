from pathlib import Path

from flowsift.connections.query_engine import open_query_engine


def test_engine_is_offline_and_removes_its_private_directory(monkeypatch):
    monkeypatch.setenv("FLOWSIFT_THREADS", "3")
    with open_query_engine(64 * 2**20) as engine:
        settings = dict(engine.execute("SELECT name, value FROM duckdb_settings()").fetchall())
        spill_directory = Path(settings["temp_directory"])
        assert spill_directory.stat().st_mode & 0o077 == 0
    assert not spill_directory.exists()
    expected = {
        "TimeZone": "UTC",
        "threads": "3",
        "autoinstall_known_extensions": "false",
        "memory_limit": "64.0 MiB",
    }
    assert {name: settings[name] for name in expected} == expected
