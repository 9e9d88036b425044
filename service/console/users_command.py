"""The `flowsift users` commands."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import click
lazy import sqlalchemy as sa

from flowsift.cli.database_options import database_option
from flowsift.cli.output import print_message
from flowsift.detection.formatting import format_count
from flowsift.runtime.text import format_table
lazy from flowsift.triage.database import open_database
lazy from service.console import accounts


@click.group("users")
def command() -> None:
    """Manage the console's accounts. A password is prompted for, or read from piped standard input."""


@command.command("add")
@click.argument("name")
@click.option(
    "--role", type=click.Choice(["viewer", "analyst", "admin"]), default="analyst", show_default=True
)
@database_option
def add_user(name: str, role: accounts.Role, database_url: str | None) -> None:
    """Add an account."""
    password_hash = accounts.hash_password(_read_password())
    with _open_transaction(database_url) as connection:
        accounts.add_user(connection, name, role, password_hash)
    print_message(f"Added {name} with the role {role}.")


@command.command("list")
@database_option
def list_users(database_url: str | None) -> None:
    """List the accounts."""
    with _open_transaction(database_url) as connection:
        rows = [
            (user.name, user.role, f"{user.created_at:%Y-%m-%d}") for user in accounts.list_users(connection)
        ]
    click.echo(format_table(("name", "role", "added"), rows, left=3))


@command.command("remove")
@click.argument("name")
@database_option
def remove_user(name: str, database_url: str | None) -> None:
    """Remove an account, its sessions and its tokens. Its decisions stay."""
    with _open_transaction(database_url) as connection:
        accounts.remove_user(connection, name)
    print_message(f"Removed {name}.")


@command.command("password")
@click.argument("name")
@database_option
def set_password(name: str, database_url: str | None) -> None:
    """Set a password, and revoke the account's sessions and tokens."""
    password_hash = accounts.hash_password(_read_password())
    with _open_transaction(database_url) as connection:
        accounts.set_password(connection, name, password_hash)
    print_message(f"Set the password of {name}, and revoked their sessions and API tokens.")


@command.command("token")
@click.argument("name")
@click.option("--days", type=click.IntRange(1, 3650), default=90, show_default=True, help="Its lifetime.")
@click.option("--revoke", is_flag=True, help="Revoke all of the account's API tokens instead.")
@database_option
def create_token(name: str, days: int, revoke: bool, database_url: str | None) -> None:
    """Print a new API token, which has the account's role."""
    with _open_transaction(database_url) as connection:
        if revoke:
            output = f"Revoked {format_count(accounts.revoke_user_tokens(connection, name, 'api'), 'token')}."
        else:
            output = accounts.create_token(connection, name, "api", timedelta(days=days))
    click.echo(output)


@contextmanager
def _open_transaction(database_url: str | None) -> Iterator[sa.Connection]:
    with open_database(database_url) as database, database.write() as connection:
        yield connection


def _read_password() -> str:
    if sys.stdin.isatty():
        return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    return sys.stdin.readline().rstrip("\r\n")
