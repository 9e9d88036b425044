"""Virtual environments for baselines that cannot be installed beside flowsift."""

import io
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import click

BASELINE_PYTHON_VERSION = "3.14"  # ONNX Runtime and oneDAL have no build for 3.15
REPOSITORY = Path(__file__).parent.parent
ONNX_ENVIRONMENT = REPOSITORY / "results" / "onnx-env"
ONNX_PYTHON = ONNX_ENVIRONMENT / "bin" / "python"


def install_environment(
    directory: Path,
    requirements: Sequence[str],
    shared_packages: Sequence[str],
    python: str = BASELINE_PYTHON_VERSION,
) -> None:
    """Install `requirements`, and `shared_packages` at the versions of the running environment."""
    pins = [f"{name}=={version(name)}" for name in shared_packages]
    # pip cannot resolve MLServer's pre-release dependencies.
    for arguments in (
        ["venv", "--allow-existing", "-p", python, str(directory)],
        ["pip", "install", "-p", str(directory), *requirements, *pins],
    ):
        if subprocess.run([sys.executable, "-m", "uv", "-q", *arguments]).returncode:
            raise click.ClickException(
                f"Cannot install {', '.join(requirements)} in {directory} (Python {python})."
            )


def install_onnx_runtime(*shared_packages: str) -> str:
    """Install ONNX Runtime and oneDAL in ONNX_ENVIRONMENT, and return their versions for a report."""
    peers = ["onnxruntime", "scikit-learn-intelex"]
    install_environment(ONNX_ENVIRONMENT, peers, ["numpy", "scikit-learn", "xgboost-cpu", *shared_packages])
    code = f"from importlib.metadata import version; print(*map(version, {peers}))"
    onnx_version, onedal_version = subprocess.check_output([ONNX_PYTHON, "-c", code], text=True).split()
    return f"onnxruntime {onnx_version} and oneDAL {onedal_version} on Python {BASELINE_PYTHON_VERSION}"


def install_revision(revision: str) -> Path:
    """Install a git revision with its own pins on this interpreter, once, and return the environment."""
    git = ["git", "-C", str(REPOSITORY)]
    lookup = subprocess.run(
        [*git, "rev-parse", "-q", "--verify", f"{revision}^{{commit}}"], capture_output=True
    )
    if lookup.returncode:
        raise click.ClickException(f"revision is {revision!r}; expected a commit of this repository.")
    commit = lookup.stdout.decode().strip()
    directory = REPOSITORY / "results" / f"release-{commit[:7]}"
    source, environment = directory / "source", directory / "venv"
    if not (environment / "bin" / "flowsift").exists():
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output([*git, "archive", commit]))) as archive:
            archive.extractall(source)
        requirements = ["--constraint", str(source / "constraints.txt"), "--editable", str(source)]
        install_environment(environment, requirements, (), sys.executable)
    return environment
