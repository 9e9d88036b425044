import pytest

import flowsift
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.service_process import start_service


@pytest.fixture(scope="session")
def service(zeek_model):
    """One worker with a token and the default limits, for tests that do not change its state."""
    with start_service(zeek_model) as running:
        yield running
        assert "Traceback" not in running.read_log(), running.read_log()


@pytest.fixture(scope="session")
def flows():
    return simulate_zeek_flows(400, seed=1)


@pytest.fixture(scope="session")
def verdicts(zeek_model, flows):
    """The Python API's verdicts for `flows`, which every transport must reproduce."""
    return flowsift.load(zeek_model).score(flows)


@pytest.fixture(scope="session")
def score_path(zeek_model):
    return f"/v1/models/{zeek_model}/score"
