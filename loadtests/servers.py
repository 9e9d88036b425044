"""Start and stop the servers under test, on loopback only."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import httpx
import psutil

from loadtests.environments import ONNX_PYTHON, install_environment
from loadtests.load_generator import HOST, TOKEN
lazy from loadtests.peer_model import ENGINE_TITLES

REPOSITORY_ROOT = Path(__file__).parent.parent
MODEL_NAME = "drx"
MLSERVER_VERSION = "1.7.1"
STARTUP_TIMEOUT_SECONDS = 300


@dataclass
class Server:
    http_port: int
    grpc_port: int
    pid: int

    def _list_processes(self) -> list[psutil.Process]:
        parent = psutil.Process(self.pid)
        return [parent, *parent.children(recursive=True)]

    def measure_memory(self) -> int:
        return sum(process.memory_info().rss for process in self._list_processes())

    def measure_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._list_processes())


def find_free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def pin_load_generator(share_core: bool) -> int:
    """Pin this process to one core, and return the core for the server."""
    if not hasattr(os, "sched_setaffinity"):
        raise click.ClickException(f"Platform is {sys.platform}; CPU pinning requires Linux.")
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 and not share_core:
        raise click.ClickException(
            f"CPU affinity has {len(cores)} core; expected 2 (server and load generator)."
        )
    os.sched_setaffinity(0, {cores[-1] if share_core else cores[0]})
    return cores[-1]


@contextlib.contextmanager
def _run_server(
    name: str,
    command: Sequence[object],
    readiness_path: str,
    ports: Sequence[int],
    work_directory: Path,
    core: int | None,
    env: Mapping[str, str],
) -> Iterator[Server]:
    # Inherited FLOWSIFT_ variables could send test alerts to a production SIEM.
    inherited_env = {key: value for key, value in os.environ.items() if not key.startswith("FLOWSIFT_")}
    common_env = {
        "BENTOML_HOME": str(work_directory / "store"),
        "BENTOML_DO_NOT_TRACK": "true",
        "NO_PROXY": HOST,
    }
    log_path = work_directory / f"{name}.log"
    with log_path.open("wb") as output:
        process = subprocess.Popen(
            [*(() if core is None else ("taskset", "-c", str(core))), *map(str, command)],
            env={**inherited_env, **common_env, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **env},
            stdout=output,
            stderr=output,
            cwd=REPOSITORY_ROOT,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not _is_ready(f"http://{HOST}:{ports[0]}{readiness_path}"):
            if process.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException(
                    f"Server {name} exited or timed out during start-up:\n{log_path.read_text()[-2000:]}"
                )
            time.sleep(0.2)
        yield Server(ports[0], ports[1], process.pid)
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False, verify=False).is_success
    except httpx.HTTPError:
        return False


def start_flowsift(
    work_directory: Path, core: int, models: Sequence[str] = (MODEL_NAME,), **env: str
) -> contextlib.AbstractContextManager[Server]:
    ports = find_free_ports(2)
    options = [
        *(f"--model={model}" for model in models),
        "--port",
        ports[0],
        "--grpc-port",
        ports[1],
        "--workers",
        1,
    ]
    command = [sys.executable, "-m", "flowsift", "serve", *options]
    return _run_server(
        "flowsift", command, "/readyz", ports, work_directory, core, {"FLOWSIFT_TOKEN": TOKEN, **env}
    )


def start_ingest_service(
    work_directory: Path, worker_count: int, **env: str
) -> contextlib.AbstractContextManager[Server]:
    """Serve no model, on any core. `env` must set FLOWSIFT_FLOW_STORE."""
    ports = find_free_ports(2)
    options = ["--port", ports[0], "--grpc-port", ports[1], "--workers", worker_count]
    command = [sys.executable, "-m", "flowsift", "serve", *options]
    return _run_server(
        "ingest", command, "/readyz", ports, work_directory, None, {"FLOWSIFT_TOKEN": TOKEN, **env}
    )


def start_bentoml(
    work_directory: Path, core: int, models: Sequence[str]
) -> contextlib.AbstractContextManager[Server]:
    ports = find_free_ports(2)
    options = ["--host", HOST, "--port", ports[0]]
    command = [ONNX_PYTHON, "-m", "bentoml", "serve", "loadtests.bentoml_baseline:BaselineService", *options]
    env = {"BASELINE_MODEL_PATHS": os.pathsep.join(str(work_directory / model) for model in models)}
    return _run_server("bentoml", command, "/readyz", ports, work_directory, core, env)


def install_mlserver(work_directory: Path) -> None:
    """Install MLServer in a separate environment, because it pins older dependencies."""
    requirements = [f"mlserver=={MLSERVER_VERSION}", "onnxruntime", "scikit-learn-intelex"]
    install_environment(
        work_directory / "mlserver-env", requirements, ["scikit-learn", "xgboost-cpu", "numpy", "httptools"]
    )


def start_mlserver(
    work_directory: Path, core: int, models: Sequence[str]
) -> contextlib.AbstractContextManager[Server]:
    ports, server_directory = find_free_ports(3), work_directory / "mlserver"
    shutil.rmtree(server_directory, ignore_errors=True)
    modes: dict[str, dict] = {"direct": {}, "batched": {"max_batch_size": 64, "max_batch_time": 0.01}}
    for model, engine, mode in product(models, ENGINE_TITLES, modes):
        name = f"{model}_{engine}_{mode}"
        parameters = {"uri": str(work_directory / model), "extra": {"engine": engine}}
        model_settings = {"name": name, "implementation": "loadtests.mlserver_baseline.PeerRuntime"}
        (server_directory / name).mkdir(parents=True)
        (server_directory / name / "model-settings.json").write_text(
            json.dumps(model_settings | {"parameters": parameters} | modes[mode])
        )
    settings = {
        **dict(zip(["http_port", "grpc_port", "metrics_port"], ports, strict=True)),
        "host": HOST,
        "parallel_workers": 0,  # on one core, a worker process only adds copying
        "debug": False,  # also turns the access log off
        "gzip_enabled": False,
        "metrics_dir": str(server_directory / "metrics"),
        "environments_dir": str(server_directory / "environments"),
    }
    (server_directory / "settings.json").write_text(json.dumps(settings))
    command = [work_directory / "mlserver-env" / "bin" / "mlserver", "start", server_directory]
    env = {"PYTHONPATH": str(REPOSITORY_ROOT)}
    return _run_server("mlserver", command, f"/v2/models/{name}/ready", ports, work_directory, core, env)
