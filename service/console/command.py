"""The `flowsift console` command."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flowsift.cli.database_options import add_detector_options, database_option, reject_options
from flowsift.cli.detection_options import add_detection_options
from flowsift.cli.output import print_message
from service.console.settings import DEFAULT_HOST, DEFAULT_PORT, ConsoleSettings
lazy from flowsift.continuous.delivery import read_output_settings
lazy from flowsift.continuous.loop import DetectorSettings, follow_inputs
lazy from flowsift.triage.database import Database, open_database
lazy from service.console import accounts
lazy from service.console.server import create_server, open_listener

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("console")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@database_option
@click.option(
    "--host", default=DEFAULT_HOST, show_default=True, help="A non-loopback address requires --public-url."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 picks one."
)
@click.option(
    "--public-url", envvar="FLOWSIFT_PUBLIC_URL", metavar="URL", help="The https URL that browsers use."
)
@click.option("--tls-cert", type=_EXISTING_FILE, envvar="FLOWSIFT_TLS_CERT", help="A PEM certificate chain.")
@click.option("--tls-key", type=_EXISTING_FILE, envvar="FLOWSIFT_TLS_KEY", help="Its PEM private key.")
@click.option("--follow", is_flag=True, help="Detect without a FILE: in uploads and ingested flows.")
@add_detection_options
@add_detector_options
def command(
    files: tuple[str, ...],
    database_url: str | None,
    host: str,
    port: int,
    public_url: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    follow: bool,
    store_location: str | None,
    **detector_options: Any,
) -> None:
    """Triage findings in a browser.

    With FILE, a log or a directory, it also follows and detects. Without, it serves what the database holds.
    """
    settings = ConsoleSettings(host, port, public_url, tls_cert, tls_key, store_location)
    detector_settings = None
    if files or follow:
        detector_settings = DetectorSettings(
            files, database_url, store_location, outputs=read_output_settings(), **detector_options
        )
    else:
        reject_options(detector_options, "applies to detection; expected a FILE to follow, or --follow")
    with open_listener(host, port) as listener, open_database(database_url) as database:
        settings = replace(settings, port=listener.getsockname()[1])
        server = create_server(database, settings)
        gc.freeze()  # a full collection would scan the imported modules, and delay a request by 100 ms
        print_message(f"Database: {database.display_url}")
        click.echo(_describe_sign_in(database, settings))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again after shutdown
        stop_event, detection = threading.Event(), None
        with ThreadPoolExecutor(1, "detector") as executor, suppress(KeyboardInterrupt):
            try:
                if detector_settings:
                    detection = executor.submit(follow_inputs, detector_settings, stop_event)
                    # A console that outlived its detector would look like a network without findings.
                    detection.add_done_callback(lambda _: setattr(server, "should_exit", True))
                server.run([listener])
            finally:
                stop_event.set()
        if detection:
            detection.result()


def _describe_sign_in(database: Database, settings: ConsoleSettings) -> str:
    with database.write() as connection:
        if settings.is_local and (token := accounts.create_link_token(connection)):
            return f"Sign in with this link, which works once:\n{settings.url}/sign-in#{token}"
        if any(user.has_password for user in accounts.list_users(connection)):
            return f"Sign in at {settings.url}"
    return f"Add an account with `flowsift users add NAME --role admin`, then sign in at {settings.url}"
