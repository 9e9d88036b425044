import os

from flowsift.models.store import ModelStore
from loadtests.servers import find_free_ports
from service.core.shared_state import SharedState
from service.runtime.preflight import run_preflight
from service.settings import read_settings


def test_workers_inherit_the_worker_count(zeek_model, tmp_path, monkeypatch):
    """Otherwise /livez would succeed while any one worker is alive."""
    variables = {"MODELS": zeek_model, "THREADS": 4, "PORT": find_free_ports(1)[0], "GRPC_PORT": 0}
    monkeypatch.setattr(os, "environ", os.environ | {f"FLOWSIFT_{k}": str(v) for k, v in variables.items()})
    run_preflight(read_settings(), SharedState(tmp_path), ModelStore())
    assert (read_settings().workers, os.environ["FLOWSIFT_THREADS"]) == (4, "1")
