"""A real Dask scheduler and two worker processes return the same results as a local run."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import fsspec
import pytest

from flowsift.models.bundle import read_manifest
from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from tests.helpers.flow_factories import format_json_lines, write_file
from tests.helpers.queue_files import read_queue

distributed = pytest.importorskip("distributed", reason="needs the cluster extra")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dask")
    common_options = [
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        directory / "scheduler.json",
        "--no-dashboard",
    ]
    common_options += ["--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start_dask(*arguments):
            # Workers have an empty store, so the model must be sent with the tasks.
            command = [
                "env",
                f"BENTOML_HOME={directory}",
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *common_options,
            ]
            process = stack.enter_context(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        workers = [start_dask("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        client = stack.enter_context(distributed.Client(scheduler_file=str(directory / "scheduler.json")))
        client.wait_for_workers(2, timeout=120)
        yield client, workers


def test_all_methods_train_to_the_same_models(cli, cluster, zeek_log, empty_store):
    arguments = ["train", zeek_log, "--method", "all", "--label-fraction", 0.05]
    assert cli(*arguments, "--name", "local").exit_code == 0
    assert cli(*arguments, "--name", "remote", "--cluster", cluster[0].scheduler.address).exit_code == 0
    digests = [
        read_manifest(ModelStore().resolve_model(name).path).arrays_sha256
        for name in ModelStore().list_names()
    ]
    assert digests[:7] == digests[7:]


@pytest.mark.parametrize("name", ["taidoor", "westermo-right.pcap.gz"])
def test_detect_gives_the_same_findings(cli, cluster, data, zeek_model, name):
    models = ["--model", zeek_model] if name == "taidoor" else []
    arguments = ["detect", data / "captures" / name, *models, "--output", "-"]
    local, remote = cli(*arguments), cli(*arguments, "--cluster", cluster[0].scheduler.address)
    assert remote.exit_code == 0, remote.output
    assert remote.stdout == local.stdout != ""


def test_alerts_equal_a_local_runs_whether_or_not_workers_see_the_file(
    cli, cluster, tmp_path, zeek_model, monkeypatch
):
    monkeypatch.setattr("flowsift.readers.text_stream.BLOCK_SIZE", 1 << 16)
    monkeypatch.chdir(tmp_path)
    text = format_json_lines([*simulate_zeek_flows(900), {}])
    write_file(tmp_path, text, "conn.json")
    fsspec.filesystem("memory").pipe("/cluster/conn.json", text.encode())
    write_file(tmp_path, "[[allow]]\nport = 22", "allow.toml")
    for log in ("conn.json", "memory://cluster/conn.json"):
        arguments = ["score", log, "--model", zeek_model, "--alerts", "ecs", "--allowlist", "allow.toml"]
        local, remote = cli(*arguments), cli(*arguments, "--cluster", cluster[0].scheduler.address)
        events = [re.sub(r'"(created|@timestamp)":"[^"]+"', "", each.stdout) for each in (local, remote)]
        assert events[0] == events[1]
        assert json.loads(remote.stdout.splitlines()[-1])["flowsift"]["examples"][0]["record"] == 901
        assert remote.stderr.endswith(local.stderr)
        assert ("the client reads the input" in remote.stderr) == log.startswith("memory")


def test_no_row_is_lost_or_duplicated_when_a_worker_is_killed(cli, cluster, tmp_path, zeek_model):
    client, workers = cluster
    logs = tmp_path / "logs"
    logs.mkdir()
    for hour in range(40):
        write_file(logs, format_json_lines([*simulate_zeek_flows(500, seed=hour), {}]), f"{hour:02}.json")
    expected = cli("score", logs, "--model", zeek_model).stdout.splitlines()
    command = [sys.executable, "-m", "flowsift", "score", logs, "--model", zeek_model]
    with subprocess.Popen(
        [*command, "--cluster", client.scheduler.address], stdout=subprocess.PIPE, text=True
    ) as job:
        # The job blocks on its full stdout pipe while both workers hold results.
        lines = [job.stdout.readline().rstrip()]
        while not all(client.has_what().values()):
            lines.append(job.stdout.readline().rstrip())
            time.sleep(0.01)
        workers[0].kill()
        lines += job.stdout.read().splitlines()
    assert lines == expected
    assert len(lines) == 40 * 501
    assert "error" in json.loads(lines[-1])
    assert job.returncode == 1


def test_cluster_queue_and_warnings_match_local_run(cli, cluster, zeek_log, tmp_path):
    labels = write_file(tmp_path, "address,label\n203.0.113.7,portscan\n10.0.0.2,benign\n192.0.2.1,dos\n")
    arguments = "suggest", zeek_log, "--labels", labels, "--output"
    cli(*arguments, tmp_path / "local.csv")
    result = cli(*arguments, tmp_path / "remote.csv", "--cluster", cluster[0].scheduler.address)
    assert read_queue(tmp_path / "remote.csv") == read_queue(tmp_path / "local.csv")
    assert result.stderr.count("matches no flow") == 1
