import os

import pytest

from flowsift.errors import FlowsiftError
from flowsift.runtime import parallel


def test_terminated_worker_raises_flowsift_error():
    with pytest.raises(FlowsiftError, match="worker process died"):
        list(parallel.map_in_order(os._exit, [1], processes=2))


def test_scheduler_disconnect_raises_flowsift_error(monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the cluster extra")
    monkeypatch.setattr(parallel, "CONNECT_TIMEOUT_SECONDS", 5)
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        results = parallel.map_in_order(abs, range(-100, 0), cluster.scheduler_address)
        assert next(results) == 100
    with pytest.raises(FlowsiftError, match="lost the connection"):
        list(results)
