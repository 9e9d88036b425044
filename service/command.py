"""The `flowsift serve` command."""

import math
import os

import click
lazy from bentoml.exceptions import BentoMLException

from flowsift.errors import FlowsiftError
lazy from service import app  # reads the settings, so it is imported after the variables are set
lazy from service.runtime import bentoml_adapter


@click.command("serve")
@click.option(
    "--model", "models", multiple=True, metavar="NAME[:VERSION]", help="Model to serve. Repeatable."
)
@click.option(
    "--flow-store",
    metavar="LOCATION",
    help="The directory or bucket URL where /ingest stores flows for `detect --follow`. Needs no model.",
)
@click.option("--host", help="A non-loopback address requires FLOWSIFT_TOKEN.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65534), help="HTTP port.  [default: 3000]")
@click.option("--grpc-port", type=click.IntRange(0, 65535), help="0 disables gRPC.  [default: HTTP port + 1]")
@click.option("--workers", type=click.IntRange(1), help="Worker processes.  [default: one per core]")
def command(models: tuple[str, ...], **options: str | int | None) -> None:
    """Serve models over HTTP and gRPC.

    Each option can also be set as an environment variable, such as FLOWSIFT_MODELS or FLOWSIFT_GRPC_PORT.
    """
    # Workers are new processes, so settings are passed as environment variables.
    for name, value in {"models": ",".join(models) or None, **options}.items():
        if value is not None:
            os.environ[f"FLOWSIFT_{name.upper()}"] = str(value)

    try:
        bentoml_adapter.run_server("service.app:Flowsift", math.ceil(app.settings.client_timeout))
    except BentoMLException as error:
        raise FlowsiftError(str(error)) from None
