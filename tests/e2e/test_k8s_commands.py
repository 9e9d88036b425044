"""Run the manifests' commands, environment variables and probes against flowsift."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import httpx
import pytest
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from flowsift.triage.database import open_database
from flowsift.triage.findings import read_findings
from loadtests.servers import find_free_ports
from service.settings import ServiceSettings
from tests.helpers.environment import REPOSITORY_ROOT
from tests.helpers.k8s_manifests import (
    KUSTOMIZATIONS,
    filter_by_kind,
    get_pod_templates,
    list_containers,
    render_kustomization,
)
from tests.helpers.sensor_logs import make_conn_log
from tests.helpers.service_process import TOKEN, wait_until
from tests.helpers.state_servers import postgresql_server
from training.methods.registry import METHODS

__all__ = ["postgresql_server"]

HOST = "127.0.0.1"


def is_port_free(port):
    with suppress(OSError), socket.create_server((HOST, port)):
        return True


class MockKubelet:
    """Run containers as local processes, with volumes in `directory`, free ports and loopback addresses."""

    def __init__(self, directory, database_url=None):
        self.directory = directory
        self.secrets = {"flowsift": TOKEN, "flowsift-database": database_url}
        # Clients expect gRPC on the port after HTTP's.
        http, dask, console, metrics = wait_until(
            lambda: (ports := find_free_ports(4)) and is_port_free(ports[0] + 1) and ports
        )
        self.ports = {"3000": http, "3001": http + 1, "8786": dask, "3100": console, "3200": metrics}

    def rewrite_for_localhost(self, text):
        text = re.sub(r"0\.0\.0\.0|flowsift-scheduler|flowsift\.flowsift", HOST, text)
        text = text.replace("--run-time=60s", "--run-time=2s")
        text = re.sub(r"\b\d{4}\b", lambda match: str(self.ports[match[0]]), text)
        return re.sub("^(?=/data/|/flows/)", str(self.directory), text)

    def start(self, objects, container):
        config_maps = {
            item["metadata"]["name"]: item["data"] for item in filter_by_kind(objects, "ConfigMap")
        }
        env = {}
        for source in container.get("envFrom", []):
            env |= {
                name: self.rewrite_for_localhost(value)
                for name, value in config_maps[source["configMapRef"]["name"]].items()
            }
        for variable in container.get("env", []):
            [(source, reference)] = variable["valueFrom"].items()
            env[variable["name"]] = "1" if source == "resourceFieldRef" else self.secrets[reference["name"]]
        # The image keeps its store at /store. Without a volume there, a pod would not see the shared one.
        mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
        env["BENTOML_HOME"] = str(ModelStore().root if "/store" in mounts else self.directory / "image-store")
        arguments = [self.rewrite_for_localhost(argument) for argument in container["args"]]
        assert "/data" in mounts or not any("/data/" in argument for argument in arguments)
        assert "/flows" in mounts or "FLOWSIFT_FLOW_STORE" not in env
        name, *rest = container.get("command", ["flowsift"])
        command = [Path(sys.executable).with_name(name), *rest, *arguments]
        directory = {"/app": REPOSITORY_ROOT, None: self.directory}[container.get("workingDir")]
        return subprocess.Popen(command, env={**os.environ, "FLOWSIFT_THREADS": "1", **env}, cwd=directory)

    def run_job(self, objects, name):
        """Run the Job's containers until one fails, and return their exit statuses."""
        statuses = []
        for container in list_containers(get_pod_templates(objects)[name]):
            if not any(statuses):
                statuses.append(self.start(objects, container).wait())
        return statuses

    @contextmanager
    def run_deployment(self, objects, name):
        spec = get_pod_templates(objects)[name]["spec"]
        [container] = spec["containers"]
        with self.start(objects, container) as process:
            try:
                for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                    if probe in container:
                        wait_until(lambda: self.run_probe(container, probe) or process.poll(), 300)  # noqa: B023
                assert process.poll() is None
                yield process
            finally:
                process.terminate()

    def get_port(self, container, name):
        [number] = [port["containerPort"] for port in container["ports"] if port["name"] == name]
        return self.ports[str(number)]

    def run_probe(self, container, probe):
        action = container[probe].get("httpGet") or container[probe]["tcpSocket"]
        port = self.get_port(container, action["port"])
        try:
            socket.create_connection((HOST, port)).close()
            # A kubelet calls the pod's address, without a token.
            url, headers = f"http://{HOST}:{port}{action.get('path')}", {"Host": "10.1.2.3:3000"}
            return "path" not in action or httpx.get(url, headers=headers, trust_env=False).is_success
        except OSError, httpx.TransportError:
            return False

    def write_flows(self, name, flows):
        (self.directory / "data" / name).mkdir(parents=True, exist_ok=True)
        (self.directory / "data" / name / "conn.json").write_text(
            "".join(json.dumps(flow) + "\n" for flow in flows)
        )


def test_manifests_train_serve_gate_promote_and_roll_back(tmp_path, empty_store):
    kubelet, cluster_overlay, store_overlay = (
        MockKubelet(tmp_path),
        render_kustomization("overlays/cluster"),
        render_kustomization("overlays/store"),
    )
    flows = simulate_zeek_flows(150, seed=1)
    kubelet.write_flows("training", flows)
    kubelet.write_flows("validation", simulate_zeek_flows(200, seed=2))
    with (
        kubelet.run_deployment(cluster_overlay, "flowsift-scheduler"),
        kubelet.run_deployment(cluster_overlay, "flowsift-workers"),
    ):
        assert kubelet.run_job(cluster_overlay, "flowsift-train") == [0, 0]
    assert ModelStore().list_names() == sorted(f"flows-{method}" for method in METHODS)
    first = f"flows-auto:{ModelStore().get_promoted_version('flows-auto')}"

    [container] = get_pod_templates(store_overlay)["flowsift"]["spec"]["containers"]
    url = f"http://{HOST}:{kubelet.get_port(container, 'http')}"
    with (
        kubelet.run_deployment(store_overlay, "flowsift") as pod,
        httpx.Client(base_url=url, trust_env=False) as http,
    ):

        def get_served_tag():
            return http.post("/v1/models/flows-auto/score", json=flows[0], timeout=60).json()["model"]

        assert http.post("/v1/models/flows-auto/score", json=flows[0]).status_code == 401
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert get_served_tag() == first
        with grpc.insecure_channel(f"{HOST}:{kubelet.get_port(container, 'grpc')}") as channel:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=60)
        assert health.status == health.SERVING
        assert kubelet.run_job(render_kustomization("overlays/loadtest"), "flowsift-loadtest") == [0]

        mislabelled = [
            {**flow, "label": other["label"]} for flow, other in zip(flows, flows[::-1], strict=True)
        ]
        kubelet.write_flows("training", mislabelled)
        assert kubelet.run_job(store_overlay, "flowsift-retrain") == [0, 1]
        assert get_served_tag() == ModelStore().resolve_model("flows-auto").tag == first

        second = ModelStore().promote_model("flows-auto").tag
        wait_until(lambda: get_served_tag() == second)
        ModelStore().roll_back_promotion("flows-auto")
        wait_until(lambda: get_served_tag() == first)
    assert pod.returncode == 0


def test_detection_overlay_turns_ingested_flows_into_findings(tmp_path, postgresql_server):
    objects = render_kustomization("overlays/detection")
    kubelet = MockKubelet(tmp_path, f"{postgresql_server}/postgres")
    with (
        kubelet.run_deployment(objects, "flowsift"),
        kubelet.run_deployment(objects, "flowsift-detector") as detector,
        kubelet.run_deployment(objects, "flowsift-console"),
        httpx.Client(trust_env=False, timeout=60) as http,
    ):
        http.post(
            f"http://{HOST}:{kubelet.ports['3000']}/v1/ingest",
            content=make_conn_log(range(600)),
            headers={"Authorization": f"Bearer {TOKEN}"},
        ).raise_for_status()
        metrics_url = f"http://{HOST}:{kubelet.ports['3200']}/metrics"
        wait_until(lambda: "flowsift_store_flows 600.0" in http.get(metrics_url).text, 120)
        assert http.get(f"http://{HOST}:{kubelet.ports['3100']}/sign-in").status_code == 200
    assert detector.returncode == 0
    with open_database(kubelet.secrets["flowsift-database"]) as database, database.read() as connection:
        assert len(read_findings(connection))


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_variables_are_valid_settings_and_grace_period_covers_drain(kustomization):
    objects = render_kustomization(kustomization)
    spec = get_pod_templates(objects)["flowsift"]["spec"]
    [container] = spec["containers"]
    [source] = container["envFrom"]
    [settings] = [item for item in objects if item["metadata"]["name"] == source["configMapRef"]["name"]]
    names = {*settings["data"], *(variable["name"] for variable in container["env"])}
    assert names - {f"FLOWSIFT_{field.upper()}" for field in ServiceSettings.model_fields} == {
        "OMP_NUM_THREADS"
    }
    pre_stop_seconds = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    # HTTP and gRPC drain sequentially.
    assert pre_stop_seconds + 2 * ServiceSettings().client_timeout < spec["terminationGracePeriodSeconds"]


def test_init_container_creates_every_directory_that_bentoml_requires(tmp_path):
    spec = get_pod_templates(render_kustomization("overlays/store"))["flowsift"]["spec"]
    [init_container], [container] = spec["initContainers"], spec["containers"]
    assert {"name": "store", "mountPath": "/store", "readOnly": True} in container["volumeMounts"]
    paths = [path.replace("/store", str(tmp_path)) for path in init_container["args"]]
    subprocess.run([*init_container["command"], *paths], check=True)
    code = (
        "from bentoml._internal.configuration.containers import BentoMLContainer as c; c.bentoml_home.get()"
    )
    subprocess.run(
        [sys.executable, "-c", code], env={**os.environ, "BENTOML_HOME": str(tmp_path)}, check=True
    )
    assert sorted(map(str, tmp_path.iterdir())) == paths


def test_alert_rules_use_metrics_that_the_service_declares():
    [group] = yaml.safe_load((REPOSITORY_ROOT / "k8s/prometheus/alerts.yaml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"flowsift_\w+", rule["expr"])}
    source = "".join(path.read_text() for path in (REPOSITORY_ROOT / "service").rglob("*.py"))
    declared = set(re.findall(r'"(flowsift_\w+?)(?:_total)?"', source))
    assert used and {re.sub("_(total|count)$", "", name) for name in used} <= declared
