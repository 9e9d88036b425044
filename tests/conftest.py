import json
import os
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from flowsift.cli.main import main
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.environment import DATA_DIRECTORY, skip_or_fail

# The command sets this too, but tests import XGBoost before they invoke it.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _isolated_store(tmp_path_factory):
    """Isolate the tests from the user's model store and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FLOWSIFT_")]:
            patch.delenv(name)
        patch.setenv("BENTOML_HOME", str(tmp_path_factory.mktemp("store")))
        patch.setenv("BENTOML_DO_NOT_TRACK", "true")
        yield


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("BENTOML_HOME", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def data():
    return (
        DATA_DIRECTORY
        if DATA_DIRECTORY.is_dir()
        else skip_or_fail("needs the public data sets; see docs/results.md")
    )


@pytest.fixture(scope="session")
def cli(pytestconfig, tmp_path_factory):
    """Run the command in this process. An uncaught exception fails the test."""

    def invoke(*arguments, **options):
        # `train` and `label` write to the working directory, which must never be the one pytest started in.
        working_directory = Path.cwd()
        if working_directory == pytestconfig.invocation_params.dir:
            working_directory = tmp_path_factory.mktemp("working-directory")
        with chdir(working_directory):
            return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)

    return invoke


@pytest.fixture(scope="session")
def zeek_log(tmp_path_factory):
    """2,000 simulated, labelled flows as Zeek JSON."""
    path = tmp_path_factory.mktemp("logs") / "conn.json"
    path.write_text("".join(json.dumps(flow) + "\n" for flow in simulate_zeek_flows(2000, seed=0)))
    return path


@pytest.fixture(scope="session")
def zeek_model(cli, zeek_log, _isolated_store):
    """The name of a DRX model of `zeek_log`, in the session's store."""
    result = cli("train", zeek_log, "--method", "drx", "--name", "shared-zeek")
    assert result.exit_code == 0, result.output
    return "shared-zeek"


@pytest.fixture(scope="session")
def canonical_model(cli, zeek_log, _isolated_store):
    """The name of a DRX model of `zeek_log` with canonical features, in the session's store."""
    result = cli(
        "train", zeek_log, "--method", "drx", "--features", "canonical", "--name", "shared-canonical"
    )
    assert result.exit_code == 0, result.output
    return "shared-canonical"
