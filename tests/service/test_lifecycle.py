"""Startup, promotion, multiple workers and shutdown, against the real service."""

import json
import os
import shutil
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import httpx
import psutil
import pytest
import yaml

from flowsift.models.store import PROMOTIONS_FILE, ModelStore
from loadtests.servers import find_free_ports
from tests.helpers.environment import REPOSITORY_ROOT, find_executable
from tests.helpers.raw_http import build_request_head, open_connection, read_to_end
from tests.helpers.service_process import (
    BENTOML_SERVE,
    FLOWSIFT_SERVE,
    TOKEN,
    build_infer_request,
    call_grpc_infer,
    read_metric,
    start_service,
    wait_until,
)


def post_on_new_connection(service, path, flows):
    """Any worker may accept a new connection."""
    return service.http.post(path, json=flows, headers={"Connection": "close"})


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ([*FLOWSIFT_SERVE, "--host", "0.0.0.0"], {}, "Set FLOWSIFT_TOKEN"),
        ([*BENTOML_SERVE, "--host", "0.0.0.0"], {}, "Set FLOWSIFT_TOKEN"),
        ([*FLOWSIFT_SERVE, "--model", "absent"], {}, "no model 'absent'"),
        (FLOWSIFT_SERVE, {"FLOWSIFT_TOKEN": "s3cret\x01"}, "FLOWSIFT_TOKEN: expected printable"),
        (FLOWSIFT_SERVE, {}, "Change --host or --grpc-port"),
    ],
)
def test_invalid_configuration_fails_startup_with_a_message(zeek_model, command, variables, message):
    # The gRPC port is in use, so the service cannot listen even if the check under test fails.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as occupied:
        ports = {
            "FLOWSIFT_PORT": str(find_free_ports(1)[0]),
            "FLOWSIFT_GRPC_PORT": str(occupied.getsockname()[1]),
        }
        env = {**os.environ, "FLOWSIFT_MODELS": zeek_model, **ports, **variables}
        run = subprocess.run(
            command, env=env, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=120
        )
    assert run.returncode == 1 and message in run.stderr, run.stderr
    assert "Traceback" not in run.stderr and "s3cret" not in run.stderr + run.stdout


def test_bentoml_serve_with_tls_and_no_token(zeek_model, score_path, flows, verdicts, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    subprocess.run([find_executable("openssl"), "req", "-x509", *new_key, *subject, "-out", cert], check=True)
    # With this flag BentoML logs what it would have sent, instead of sending it.
    tracking = {"BENTOML_DO_NOT_TRACK": None, "__BENTOML_DEBUG_USAGE": "true"}
    env = {"FLOWSIFT_TLS_CERT": cert, "FLOWSIFT_TLS_KEY": key, **tracking}
    tls, stdout = ssl.create_default_context(cafile=cert), tmp_path / "stdout"
    with start_service(
        zeek_model, env=env, token=None, command=BENTOML_SERVE, tls=tls, stdout=stdout
    ) as service:
        assert service.http.post(score_path, json=flows).json() == verdicts
        with grpc.secure_channel(service.grpc, grpc.ssl_channel_credentials(cert.read_bytes())) as channel:
            assert (
                call_grpc_infer(channel, build_infer_request(zeek_model, flows), token=None).model_name
                == zeek_model
            )
        with grpc.insecure_channel(service.grpc) as channel, pytest.raises(grpc.RpcError):
            call_grpc_infer(channel, build_infer_request(zeek_model, flows))
        for header in ({"Host": "rebound.example"}, {"Origin": "https://site.example"}, {"Origin": "null"}):
            assert service.http.post(score_path, json=flows[0], headers=header).status_code == 403
        processes = [psutil.Process(service.process.pid), *service.list_workers()]
        listening = [each.laddr for p in processes for each in p.net_connections() if each.status == "LISTEN"]
        addresses = {f"{ip.removeprefix('::ffff:')}:{port}" for ip, port in listening}
        assert addresses == {f"127.0.0.1:{service.port}", service.grpc}
        assert "Tracking" not in service.read_log()
    assert stdout.read_text() == ""


@pytest.fixture(scope="module")
def bundle(zeek_model):
    return ModelStore().resolve_model(zeek_model).read_bundle()


def test_two_workers_handle_promotions_and_a_worker_crash(bundle, flows, tmp_path):
    first, pinned = ModelStore().save_model("live", bundle), ModelStore().save_model("pinned", bundle)
    for module in ("service", "uvloop", "circus", "httptools"):
        (tmp_path / f"{module}.py").write_text(f"raise SystemExit('{module}.py shadows a package')")
    path = "/v1/models/live/score"

    def collect_served_tags(service):
        return {post_on_new_connection(service, path, flows[0]).json()["model"] for _ in range(30)}

    with start_service("live", pinned, workers=2, cwd=tmp_path, env={"TMPDIR": tmp_path}) as service:
        assert service.http.post("/v1/models/pinned/score", json=flows[0]).json()["model"] == pinned
        second, broken = ModelStore().save_model("live", bundle), ModelStore().save_model("live", bundle)
        assert collect_served_tags(service) == {first}

        with ThreadPoolExecutor(1) as pool:
            done = threading.Event()
            traffic = pool.submit(
                lambda: set().union(*(collect_served_tags(service) for _ in iter(done.is_set, True)))
            )
            try:
                ModelStore().promote_model(second)
                wait_until(lambda: service.read_log().count(f"Now serving {second}") == 2)
            finally:
                done.set()
            assert traffic.result() <= {first, second}
        assert collect_served_tags(service) == {second}

        (ModelStore().resolve_model(broken).path / "arrays.npz").write_bytes(b"damaged")
        history = ModelStore().resolve_model(broken).path.with_name(PROMOTIONS_FILE)
        staged = tmp_path / "history"
        staged.write_text(json.dumps({"history": [tag.split(":")[1] for tag in (first, second, broken)]}))
        staged.replace(history)
        wait_until(lambda: read_metric(service, "flowsift_model_load_failures_total", model="live") >= 2)
        assert collect_served_tags(service) == {second}

        # Every flow is counted once, whichever worker scored it and whichever is scraped.
        before = read_metric(service, "flowsift_flows_total", model="live")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: post_on_new_connection(service, path, [*flows, {}]), range(20)))
        assert read_metric(service, "flowsift_flows_total", model="live") - before == 20 * len(flows)
        assert read_metric(service, "flowsift_rejected_records_total") == 20
        assert read_metric(service, "flowsift_verdicts_total") == read_metric(service, "flowsift_flows_total")

        def get_liveness_status():
            return httpx.get(f"{service.url}/livez", trust_env=False, timeout=60).status_code

        killed_worker = service.list_workers()[0]
        killed_worker.kill()
        wait_until(lambda: not killed_worker.is_running() or killed_worker.status() == psutil.STATUS_ZOMBIE)
        assert get_liveness_status() == 503
        wait_until(lambda: service.read_log().count("Ready:") == 3)
        assert get_liveness_status() == 200
        assert collect_served_tags(service) == {second}
        assert service.read_log().count(f"Ready: {second}") == 1  # not the broken one, nor the first

        workers = service.list_workers()
        service.process.kill()
        wait_until(lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers))


def test_sigterm_drains_accepted_requests(zeek_model, score_path, flows, verdicts):
    body = json.dumps(flows).encode()
    with (
        start_service(zeek_model) as service,
        open_connection(service) as client,
        open_connection(service) as idle,
    ):
        client.sendall(build_request_head(score_path, len(body)) + body[:100])
        release = threading.Event()

        def generate_delayed_request():
            release.wait(60)
            yield build_infer_request(zeek_model, flows).SerializeToString()

        with grpc.insecure_channel(service.grpc) as channel:
            method = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
            call = method.future(generate_delayed_request(), metadata=[("authorization", f"Bearer {TOKEN}")])
            call_grpc_infer(
                channel, build_infer_request(zeek_model, flows[:1])
            )  # by now both have been accepted
            service.process.terminate()
            read_to_end(idle)  # closed when the drain begins
            client.sendall(body[100:])
            assert json.loads(read_to_end(client).partition(b"\r\n\r\n")[2]) == verdicts
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            with suppress(grpc.RpcError):
                wait_until(lambda: check(b"") != b"\x08\x01")
            release.set()
            assert zeek_model.encode() in call.result()
        assert service.process.wait(60) == 0
        assert "Traceback" not in service.read_log()


def test_a_bento_serves_its_own_models(bundle, flows, tmp_path):
    tag = ModelStore().save_model("packed", bundle)
    ModelStore().save_model("packed", bundle)
    project = tmp_path / "project"
    project.mkdir()
    bentofile = yaml.safe_load((REPOSITORY_ROOT / "bentofile.yaml").read_text())
    del bentofile["include"], bentofile["docker"]["dockerfile_template"]  # they are not in `project`
    (project / "bentofile.yaml").write_text(json.dumps(bentofile | {"models": [tag]}))
    build = [*BENTOML_SERVE[:3], "build", "--version", "1"]
    subprocess.run(build, cwd=project, check=True, capture_output=True)
    # As in an image: the models are inside the Bento, and the store is empty.
    bento = shutil.move(ModelStore().root / "bentos" / "flowsift" / "1", tmp_path / "bento")
    shutil.rmtree(ModelStore().root / "bentos" / "flowsift")
    shutil.copytree(ModelStore().resolve_model(tag).path, bento / "models" / tag.replace(":", "/"))
    with start_service(
        command=[*BENTOML_SERVE[:-1], bento], env={"BENTOML_HOME": tmp_path / "empty"}
    ) as service:
        assert service.http.post("/v1/models/packed/score", json=flows[0]).json()["model"] == tag
