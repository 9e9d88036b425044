import csv
import os
import subprocess
import sys

import pytest

from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.mock_http_server import start_mock_server
from tests.helpers.service_process import TOKEN, start_service


@pytest.fixture(scope="module")
def target_options(zeek_model):
    with start_service(zeek_model) as service:
        yield ["-H", service.url, "--model", zeek_model, "--grpc-port", service.grpc.split(":")[1]]


def run_locust(output_directory, *options):
    """Return the exit code, stderr, and the failures keyed by their last path segment."""
    command = [sys.executable, "-m", "locust", "-f", "loadtests/locustfile.py", "--headless", "--batch", "50"]
    command += [
        "-u",
        "3",
        "-r",
        "100",
        "-t",
        "1",
        "--stop-timeout",
        "60",
        "--csv",
        output_directory / "run",
        *options,
    ]
    env = {**os.environ, "FLOWSIFT_TOKEN": TOKEN}
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, env=env, capture_output=True, timeout=200)
    with (output_directory / "run_failures.csv").open() as rows:
        failures = {row["Name"].split("/")[-1]: row["Error"] for row in csv.DictReader(rows)}
    return result.returncode, result.stderr.decode(), failures


def test_all_users_pass_against_service(target_options, tmp_path):
    exit_code, log, failures = run_locust(tmp_path, *target_options)
    assert (exit_code, failures) == (0, {}), log
    assert all(name in log for name in ("/score", "/ingest", "ModelInfer"))


def test_rejected_records_fail_every_user(target_options, tmp_path):
    (tmp_path / "flows.jsonl").write_text('{"proto": "tcp"}\n' * 50)
    exit_code, _, failures = run_locust(tmp_path, *target_options, "--flows", tmp_path / "flows.jsonl")
    assert exit_code == 1
    assert failures.keys() == {"score", "ingest", "ModelInfer"}


def test_inconsistent_verdict_fails_run(tmp_path):
    verdict = {"label": "benign", "attack": True, "score": 0.9, "model": "m:1"}
    with start_mock_server(lambda _: (200, verdict)) as server:
        exit_code, _, failures = run_locust(tmp_path, "-H", server.url, "SingleEvent")
    assert exit_code == 1
    assert "inconsistent verdict" in failures["score"]
