"""`flowsift image`: from the store to a container image, by `bentoml build` and `bentoml containerize`."""

import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from flowsift.cli.output import print_message
from flowsift.errors import FlowsiftError
from flowsift.models.store import VERSION_TIME_FORMAT, ModelStore


@click.command()
@click.argument("tag")
@click.option(
    "--model", "models", multiple=True, metavar="NAME[:VERSION]", help="A model to include. Repeatable."
)
@click.option("--training", is_flag=True, help="Build the image for batch jobs and Dask instead.")
@click.option(
    "--backend", type=click.Choice(["docker", "podman", "buildah"]), default="docker", show_default=True
)
@click.option("--base-image", help="A Debian-based image with Python 3.15+, in place of the bentofile's.")
@click.option(
    "--source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A checkout of flowsift.  [default: the working directory]",
)
def command(
    tag: str, models: tuple[str, ...], training: bool, backend: str, base_image: str | None, source: Path
) -> None:
    """Build the container image TAG, and print the versions pinned in it.

    Without --model, the image serves from a store that is mounted at /store/models.
    """
    if training and models:
        raise click.UsageError("The training image holds no models. Omit --model or --training.")
    if not (source / "bentofile.yaml").is_file():
        raise FlowsiftError(
            f"{source.resolve()} has no bentofile.yaml. Give a checkout of flowsift as --source."
        )
    pinned_tags = _resolve_model_tags(models)
    if not shutil.which(backend):
        raise FlowsiftError(f"{backend} is not installed. Install it, or choose another --backend.")

    bentofile = msgspec.yaml.decode((source / "bentofile.yaml").read_bytes())
    bentofile["models"] = pinned_tags
    if base_image:
        bentofile["docker"]["base_image"] = base_image
    version = datetime.now(UTC).strftime(VERSION_TIME_FORMAT)
    build = ["build", f"--version={version}", "--output=tag"]
    containerize = [
        "containerize",
        f"{bentofile['name']}:{version}",
        f"--backend={backend}",
        f"--image-tag={tag}",
        f"--opt=target={'training' if training else 'serving'}",
        f"--opt=build-arg=MODELS={','.join(pinned_tags)}",
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        pinned_file = Path(temporary_directory, "bentofile.yaml")
        pinned_file.write_bytes(msgspec.yaml.encode(bentofile))
        # BentoML reads a Dockerfile template only from under its working directory:
        # first the checkout's, then the copy that it makes in TMPDIR.
        _run_bentoml([*build, f"--bentofile={pinned_file}"], source, temporary_directory)
        _run_bentoml(containerize, Path(temporary_directory), temporary_directory)
    print_message(f"Built {tag}.")
    for model in pinned_tags:
        click.echo(model)


def _resolve_model_tags(models: tuple[str, ...]) -> list[str]:
    tags_by_name: dict[str, str] = {}
    for model in map(ModelStore().resolve_model, models):
        model.read_bundle()
        if tags_by_name.setdefault(model.name, model.tag) != model.tag:
            raise FlowsiftError(f"An image serves one version of {model.name}. Give only one.")
    return list(tags_by_name.values())


def _run_bentoml(arguments: list[str], directory: Path, temporary_directory: str) -> None:
    program = [sys.executable, "-W", "ignore", "-m", "bentoml"]
    environment = {**os.environ, "BENTOML_HOME": str(ModelStore().root), "TMPDIR": temporary_directory}
    if subprocess.run([*program, *arguments], cwd=directory, env=environment, stdout=sys.stderr).returncode:
        raise FlowsiftError(f"`bentoml {arguments[0]}` failed. Its output above gives the cause.")
