"""Builds both images with buildah and runs them as a pod would: non-root, as PID 1, on a read-only root."""

import json
import os
import secrets
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import httpx
import psutil
import pytest

from flowsift.models.store import ModelStore
from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.request_builders import build_infer_request, parse_infer_outputs
from loadtests.servers import find_free_ports
from tests.helpers.environment import REPOSITORY_ROOT, find_executable, run_flowsift, skip_or_fail
from tests.helpers.service_process import TOKEN, wait_until

pytestmark = pytest.mark.image

BASE_IMAGE = "localhost/flowsift-test-base:3.15"  # cached between runs
MAX_IMAGE_BYTES = 800_000_000
GENERIC_CPU_SETTING = "NUMBA_CPU_NAME=generic"
FLOWS = simulate_zeek_flows(300, seed=5)
FLOW_JSON_LINES = "".join(json.dumps(flow) + "\n" for flow in FLOWS)
# buildah cannot run a container on a read-only root, so this script does, in new namespaces.
CHROOT_SCRIPT = """
    root=$1 user=$2 volume=$3 target=$4 mode=$5; shift 5
    mount --bind -o ro "$root" "$root"
    mount -t tmpfs none "$root/tmp"; mount -t proc none "$root/proc"
    mount --rbind /dev "$root/dev"; mount --rbind /sys "$root/sys"
    [ -z "$volume" ] || mount --bind -o "$mode" "$volume" "$root$target"
    exec chroot --userspec="$user" "$root" env -i -C /tmp "$@"
"""


def run_buildah(*arguments):
    return subprocess.check_output([find_executable("buildah"), *arguments], text=True).strip()


class Image:
    def __init__(self, root, config):
        self.root, self.config = root, config
        Path(root, "etc/hosts").write_text(
            f"127.0.0.1 localhost {socket.gethostname()}\n"
        )  # as in containerd

    def start(self, *arguments, env=(), volume=("", "", ""), entrypoint=None, **options):
        command = [*(entrypoint or self.config["Entrypoint"]), *(arguments or self.config["Cmd"])]
        unshare_command = [
            find_executable("unshare"),
            "--mount",
            "--pid",
            "--kill-child",
            "sh",
            "-ec",
            CHROOT_SCRIPT,
            "enter",
        ]
        settings = [self.root, self.config["User"], *volume, *self.config["Env"], *env]
        return subprocess.Popen([*unshare_command, *settings, *command], text=True, **options)

    def run_command(self, *arguments, stdin_text="", **options):
        process = self.start(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        stdout = process.communicate(stdin_text)[0]
        assert process.returncode == 0
        return stdout

    @contextmanager
    def run_service(self, env=(), **options):
        port, grpc_port = find_free_ports(2)
        settings = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": grpc_port, "TOKEN": TOKEN, "WORKERS": 2}
        env = [*(f"FLOWSIFT_{name}={value}" for name, value in settings.items()), *env]
        headers, start_time = {"authorization": f"Bearer {TOKEN}"}, time.monotonic()
        with (
            self.start(env=env, **options) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as http,
            grpc.insecure_channel(f"127.0.0.1:{grpc_port}") as channel,
        ):

            def is_ready():
                assert process.poll() is None
                with suppress(httpx.TransportError):
                    return http.get("/readyz").is_success

            try:
                wait_until(is_ready, seconds=300)
                print(f"ready in {time.monotonic() - start_time:.1f} s")
                yield http, channel
                psutil.Process(process.pid).children()[0].terminate()
                assert process.wait(60) == 0
            finally:
                process.kill()


@contextmanager
def build_image(*options):
    if os.geteuid():
        skip_or_fail("needs root")
    if subprocess.run([find_executable("buildah"), "inspect", BASE_IMAGE], capture_output=True).returncode:
        find_executable("debootstrap")
        find_executable("micromamba")
        subprocess.run([REPOSITORY_ROOT / "tests/e2e/base_image.sh", BASE_IMAGE], check=True)
    tag = f"localhost/flowsift-test:{secrets.token_hex(4)}"
    arguments = [
        "image",
        tag,
        "--backend=buildah",
        f"--base-image={BASE_IMAGE}",
        f"--source={REPOSITORY_ROOT}",
        *options,
    ]
    result = run_flowsift(*arguments, env={**os.environ, "BUILDAH_ISOLATION": "chroot"}, timeout=3600)
    assert result.returncode == 0, result.stderr
    container = run_buildah("from", "--pull-never", tag)
    try:
        yield Image(
            run_buildah("mount", container), json.loads(run_buildah("inspect", tag))["OCIv1"]["config"]
        )
    finally:
        run_buildah("rm", container)
        run_buildah("rmi", tag)


@pytest.fixture(scope="module")
def promoted_tag(zeek_log):
    """The promoted version of a model that also has a newer one."""
    run_flowsift("train", zeek_log, "--name", "shipped").check_returncode()
    model = ModelStore().promote_model("shipped")
    ModelStore().save_model("shipped", model.read_bundle())
    return model.tag


@pytest.fixture(scope="module")
def serving_image(promoted_tag):
    with build_image("--model=shipped") as image:
        yield image


@pytest.fixture(scope="module")
def training_image():
    with build_image("--training") as image:
        yield image


def select_verdict_fields(verdicts):
    return [(verdict["model"], verdict["label"], verdict["attack"], verdict["score"]) for verdict in verdicts]


def assert_verdicts_match_cli(http, channel, tag, env=None):
    stdout = run_flowsift("score", "-", "--model", tag, input=FLOW_JSON_LINES, env=env).stdout
    expected, name = select_verdict_fields(map(json.loads, stdout.splitlines())), tag.partition(":")[0]
    assert len(expected) == len(FLOWS) and {attack for _, _, attack, _ in expected} == {False, True}
    assert (
        select_verdict_fields(http.post(f"/v1/models/{name}/score", json=FLOWS, timeout=60).json())
        == expected
    )
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    outputs = parse_infer_outputs(
        infer(build_infer_request(name, FLOWS), metadata=[("authorization", f"Bearer {TOKEN}")])
    )
    columns = zip(outputs["label"], outputs["attack"], outputs["score"], strict=True)
    assert [(outputs["model"], *row) for row in columns] == expected


def test_serving_image_size_user_and_contents(serving_image, promoted_tag):
    size = int(subprocess.check_output(["du", "-sb", serving_image.root]).split()[0])
    print(f"{size / 1e6:.0f} MB")
    assert size <= MAX_IMAGE_BYTES
    code = """if True:
        import importlib.util, os, shutil
        print(os.getuid(), os.access("/store", os.W_OK))
        print(*filter(shutil.which, ["cc", "gcc", "g++", "clang", "ld", "git", "uv", "flowsift"]))
        print(*filter(importlib.util.find_spec, ["sklearn", "xgboost", "scipy", "pandas", "duckdb", "numba"]))
    """
    stdout = serving_image.run_command("-c", code, entrypoint=["python"])
    assert stdout.splitlines() == ["1034 False", "flowsift", "numba"]
    assert [
        entry["model"] for entry in json.loads(serving_image.run_command("models", "list", "--json"))
    ] == [promoted_tag]


def test_serving_image_uses_kernel_cache_on_build_cpu(serving_image):
    code = """if True:
        import flowsift, numba.core.event
        from flowsift.connections.conversion import warm_up_pairing
        from service.inference.bytes_tensor import unpack_strings
        with numba.core.event.install_recorder("numba:compile") as compilations:
            flowsift.load("shipped").engine.warm_up()
            unpack_strings(b"", 0)
            warm_up_pairing()
        print(bool(compilations.buffer))
    """
    assert serving_image.run_command("-c", code, entrypoint=["python"]) == "False\n"
    assert serving_image.run_command("-c", code, entrypoint=["python"], env=[GENERIC_CPU_SETTING]) == "True\n"


@pytest.mark.parametrize("env", [[], [GENERIC_CPU_SETTING]], ids=["same CPU", "another CPU"])
def test_serving_image_verdicts_match_cli(serving_image, promoted_tag, env):
    with serving_image.run_service(env) as (http, channel):
        assert_verdicts_match_cli(http, channel, promoted_tag)


def test_serving_image_reads_store_written_by_training_image(
    training_image, serving_image, zeek_log, tmp_path
):
    os.chown(tmp_path, 1034, 1034)
    volume = (tmp_path, "/store", "rw")
    tag = training_image.run_command(
        "train", "-", "--name=fresh", stdin_text=zeek_log.read_text(), volume=volume
    ).split()[-1]
    training_image.run_command("models", "promote", "fresh", volume=volume)
    assert "Launch a Dask worker" in training_image.run_command("worker", "--help", entrypoint=["dask"])
    assert "nfdump" in training_image.run_command("-V", entrypoint=["nfdump"])
    locust = ["env", "-C", "/app", "locust"]
    assert "GrpcColumns" in training_image.run_command(
        "-f", "loadtests/locustfile.py", "--list", entrypoint=locust
    )
    models = (tmp_path / "models", "/store/models", "ro")
    with serving_image.run_service(["FLOWSIFT_MODELS=fresh"], volume=models) as (http, channel):
        assert_verdicts_match_cli(http, channel, tag, {**os.environ, "BENTOML_HOME": str(tmp_path)})
