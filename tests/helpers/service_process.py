"""Start the real service for a test."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from loadtests.request_builders import convert_records_to_columns
from loadtests.servers import find_free_ports
from service.grpc import inference_pb2 as messages
from tests.helpers.environment import REPOSITORY_ROOT

TOKEN = "token-for-tests"
FLOWSIFT_SERVE = (sys.executable, "-m", "flowsift", "serve")
BENTOML_SERVE = (sys.executable, "-m", "bentoml", "serve", "service.app:Flowsift")


@dataclass
class RunningService:
    url: str
    port: int
    grpc: str
    http: httpx.Client
    process: subprocess.Popen
    log_file: Path

    def read_log(self):
        return self.log_file.read_text()

    def list_workers(self):
        return psutil.Process(self.process.pid).children()


def read_metric(service, name, **labels):
    """The sum of the samples with these labels, or None if there are none."""
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def build_infer_request(model, flows):
    """Values in `contents`, the form that tritonclient and the load tests do not send. Numbers come last."""
    request = messages.ModelInferRequest(model_name=model)
    for name, datatype, values in sorted(convert_records_to_columns(flows), key=lambda column: column[1]):
        contents = {f"{datatype.lower()}_contents": values}
        request.inputs.add(name=name, datatype=datatype, shape=[len(flows)], contents=contents)
    return request


def call_grpc_infer(channel, request, token=TOKEN, wait=True):
    method = channel.unary_unary(
        "/inference.GRPCInferenceService/ModelInfer",
        messages.ModelInferRequest.SerializeToString,
        messages.ModelInferResponse.FromString,
    )
    metadata = [("authorization", f"Bearer {token}")] if token else []
    return (method if wait else method.future)(request, metadata=metadata, timeout=60)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {seconds} seconds"
        time.sleep(0.05)
    return result


@contextmanager
def start_service(
    *models,
    env=None,
    stdout=None,
    workers=1,
    token=TOKEN,
    command=FLOWSIFT_SERVE,
    tls=None,
    cwd=REPOSITORY_ROOT,
):
    """Serve models of the store in BENTOML_HOME on loopback. `tls` is the client's SSLContext for HTTPS."""
    port, grpc_port = find_free_ports(2)
    settings = {"MODELS": ",".join(models), "PORT": port, "GRPC_PORT": grpc_port, "WORKERS": workers}
    variables = {f"FLOWSIFT_{name}": value for name, value in {**settings, "TOKEN": token or ""}.items()}
    variables = {**os.environ, **variables, **(env or {})}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with (
        tempfile.NamedTemporaryFile() as log,
        Path(stdout or os.devnull).open("ab") as output,
        httpx.Client(base_url=url, headers=headers, timeout=60, verify=tls or False, trust_env=False) as http,
        subprocess.Popen(command, env=variables, stdout=output, stderr=log, cwd=cwd) as process,
    ):
        service = RunningService(url, port, f"127.0.0.1:{grpc_port}", http, process, Path(log.name))
        try:
            # The first start on a machine compiles the engine.
            wait_until(lambda: _is_ready(service, workers), seconds=300)
            yield service
        finally:
            _stop_service(service)


def _is_ready(service, workers):
    log = service.read_log()
    assert service.process.poll() is None and "Traceback" not in log, log
    return log.count("Ready:") >= workers and service.http.get("/readyz").is_success


def _stop_service(service):
    service.process.terminate()
    try:
        service.process.wait(60)
    except subprocess.TimeoutExpired:
        for process in [*service.list_workers(), service.process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        raise
