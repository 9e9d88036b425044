"""The Kubernetes manifests as kubectl renders them."""

import subprocess
from functools import cache

import yaml

from tests.helpers.environment import REPOSITORY_ROOT, find_executable

KUSTOMIZATIONS = [
    "base",
    *sorted(f"overlays/{path.name}" for path in (REPOSITORY_ROOT / "k8s/overlays").iterdir()),
]


@cache
def render_kustomization(kustomization):
    text = subprocess.check_output(
        [find_executable("kubectl"), "kustomize", REPOSITORY_ROOT / "k8s" / kustomization]
    )
    return list(yaml.safe_load_all(text))


def filter_by_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def get_pod_templates(objects):
    """Workload's name -> template."""
    templates = {}
    for item in objects:
        spec = item.get("spec", {})
        if template := spec.get("jobTemplate", {}).get("spec", spec).get("template"):
            templates[item["metadata"]["name"]] = template
    return templates


def list_containers(template):
    return [*template["spec"].get("initContainers", []), *template["spec"]["containers"]]
