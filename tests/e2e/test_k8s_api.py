"""Every kustomization against a real kube-apiserver. No kubelet runs, so nothing is scheduled."""

import copy
import json
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from loadtests.servers import find_free_ports
from tests.helpers.environment import REPOSITORY_ROOT, find_executable
from tests.helpers.k8s_manifests import (
    KUSTOMIZATIONS,
    filter_by_kind,
    get_pod_templates,
    list_containers,
    render_kustomization,
)
from tests.helpers.service_process import wait_until


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kubernetes")
    port, *etcd_ports = find_free_ports(3)
    etcd, peers = (f"http://127.0.0.1:{etcd_port}" for etcd_port in etcd_ports)
    token, key = secrets.token_hex(), directory / "key.pem"
    (directory / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run(
        [find_executable("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True
    )
    (directory / "config").touch()
    servers = [
        [
            find_executable("etcd"),
            f"--data-dir={directory}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}",
        ],
        [
            find_executable("kube-apiserver"),
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--cert-dir={directory}",
            f"--token-auth-file={directory}/tokens",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.96.0.0/24",
        ],
    ]
    client = [
        find_executable("kubectl"),
        f"--kubeconfig={directory}/config",
        f"--cache-dir={directory}/cache",
        f"--server=https://127.0.0.1:{port}",
        f"--certificate-authority={directory}/apiserver.crt",
        f"--token={token}",
    ]

    def run_kubectl(*arguments, manifest=None):
        return subprocess.run(
            [*client, *arguments], input=json.dumps(manifest), capture_output=True, text=True
        )

    with ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))
        for command in servers:
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        wait_until(lambda: run_kubectl("get", "--raw=/readyz").returncode == 0, seconds=180)
        run_kubectl("apply", "-f", REPOSITORY_ROOT / "k8s/base/namespace.yaml").check_returncode()
        # The controller that creates this service account does not run here.
        run_kubectl("create", "serviceaccount", "default", "-n", "flowsift").check_returncode()
        yield run_kubectl


def create_pod(kubectl, template):
    metadata = {**template["metadata"], "name": "probe", "namespace": "flowsift"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    return kubectl("create", "--dry-run=server", "-f", "-", manifest=pod)


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_applies_twice_without_a_warning(kubectl, kustomization):
    kubectl("delete", "jobs", "--all", "-n", "flowsift").check_returncode()
    for _ in range(2):
        result = kubectl("apply", "--warnings-as-errors", "-k", REPOSITORY_ROOT / "k8s" / kustomization)
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_the_documented_kustomization_sets_every_image(kubectl, kustomization, tmp_path):
    [text] = re.findall(r"```yaml\n(.*?)```", (REPOSITORY_ROOT / "docs/operations.md").read_text(), re.DOTALL)
    shutil.copytree(REPOSITORY_ROOT / "k8s", tmp_path / "k8s")
    (deploy := tmp_path / "deploy").mkdir()
    (deploy / "kustomization.yaml").write_text(text.replace("k8s/base", f"k8s/{kustomization}"))
    kubectl("delete", "jobs", "--all", "-n", "flowsift").check_returncode()
    result = kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-o", "json", "-k", deploy)
    assert result.returncode == 0, result.stderr
    templates = get_pod_templates(json.loads(result.stdout)["items"]).values()
    images = [container["image"] for template in templates for container in list_containers(template)]
    assert images and all(image.startswith("registry.example/") for image in images)


def test_documented_rollback_job_is_accepted(kubectl):
    [jq_filter] = re.findall(r"jq '(.*)'", (REPOSITORY_ROOT / "docs/operations.md").read_text())
    [cron_job] = filter_by_kind(render_kustomization("overlays/store"), "CronJob")
    kubectl("apply", "-f", "-", manifest=cron_job).check_returncode()
    create = "create job rollback -n flowsift --from=cronjob/flowsift-retrain --dry-run=client -o json"
    job = subprocess.check_output(
        [find_executable("jq"), jq_filter], input=kubectl(*create.split()).stdout, text=True
    )
    result = kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", manifest=json.loads(job))
    steps = list_containers(json.loads(result.stdout)["spec"]["template"])
    assert [step["args"] for step in steps] == [["models", "rollback", "flows-auto"]]


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_pods_are_admitted_under_the_restricted_level(kubectl, kustomization):
    for template in get_pod_templates(render_kustomization(kustomization)).values():
        result = create_pod(kubectl, template)
        assert result.returncode == 0, result.stderr
        assert template["spec"]["enableServiceLinks"] is False
        for container in list_containers(template):
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"].keys() == {"cpu", "memory"}


def test_api_server_rejects_root_pod_and_unknown_field(kubectl):
    root, misspelt = (
        copy.deepcopy(get_pod_templates(render_kustomization("base"))["flowsift"]) for _ in range(2)
    )
    root["spec"]["securityContext"]["runAsUser"] = 0
    misspelt["spec"]["containers"][0]["livenesProbe"] = {}
    assert 'violates PodSecurity "restricted' in create_pod(kubectl, root).stderr
    assert "unknown field" in create_pod(kubectl, misspelt).stderr


def matches_selector(selector, labels):
    assert all(rule["operator"] == "In" for rule in selector.get("matchExpressions", []))
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(rule["key"]) in rule["values"] for rule in selector.get("matchExpressions", [])
    )


@pytest.mark.parametrize("kustomization", KUSTOMIZATIONS)
def test_references_resolve_and_no_secret_is_committed(kustomization):
    objects = render_kustomization(kustomization)
    templates = get_pod_templates(objects)

    def find_selected_template(selector):
        [template] = [
            template
            for template in templates.values()
            if matches_selector(selector, template["metadata"]["labels"])
        ]
        return template

    for service in filter_by_kind(objects, "Service"):
        [container] = find_selected_template({"matchLabels": service["spec"]["selector"]})["spec"][
            "containers"
        ]
        expected_ports = {port["targetPort"]: port["port"] for port in service["spec"]["ports"]}
        assert expected_ports == {port["name"]: port["containerPort"] for port in container["ports"]}
    [budget], [scaler] = (
        filter_by_kind(objects, "PodDisruptionBudget"),
        filter_by_kind(objects, "HorizontalPodAutoscaler"),
    )
    assert (
        find_selected_template(budget["spec"]["selector"])
        is templates[scaler["spec"]["scaleTargetRef"]["name"]]
    )
    claims = {claim["metadata"]["name"] for claim in filter_by_kind(objects, "PersistentVolumeClaim")}
    volumes = [volume for template in templates.values() for volume in template["spec"]["volumes"]]
    assert {
        volume["persistentVolumeClaim"]["claimName"]
        for volume in volumes
        if "persistentVolumeClaim" in volume
    } == claims
    assert not filter_by_kind(objects, "Secret")


def test_network_policies_restrict_dask_and_service_ingress():
    objects = render_kustomization("overlays/cluster")
    pods = {name: template["metadata"]["labels"] for name, template in get_pod_templates(objects).items()}
    client = {"flowsift/client": "true"}
    # Sender -> (the pod's labels, its namespace's labels or None for our own).
    senders = {name: (labels, None) for name, labels in pods.items()}
    senders |= {
        "client": (client, None),
        "siem": ({}, client),
        "other-namespace": (pods["flowsift-workers"], {}),
    }

    def is_peer_allowed(peer, pod, namespace):
        if "namespaceSelector" in peer:
            return matches_selector(peer["namespaceSelector"], namespace or {})
        return namespace is None and matches_selector(peer["podSelector"], pod)

    def list_allowed_senders(name):
        policies = [item["spec"] for item in filter_by_kind(objects, "NetworkPolicy")]
        policies = [policy for policy in policies if matches_selector(policy["podSelector"], pods[name])]
        assert policies, f"{name} has no NetworkPolicy"
        peers = [peer for policy in policies for rule in policy.get("ingress", []) for peer in rule["from"]]
        return {
            sender
            for sender, labels in senders.items()
            if any(is_peer_allowed(peer, *labels) for peer in peers)
        }

    batch = {"flowsift-scheduler", "flowsift-workers", "flowsift-train", "flowsift-retrain"}
    assert list_allowed_senders("flowsift-scheduler") == list_allowed_senders("flowsift-workers") == batch
    assert list_allowed_senders("flowsift") == {"client", "siem"}
    assert list_allowed_senders("flowsift-train") == set()
