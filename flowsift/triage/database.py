"""Open and migrate the database, and run transactions on it."""

import fcntl
import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs
import sqlalchemy as sa
lazy from alembic import command
lazy from alembic.config import Config

from flowsift.errors import FlowsiftError
from flowsift.triage.migrations import versions

BUSY_TIMEOUT_SECONDS = 60
CONNECT_TIMEOUT_SECONDS = 10
MIGRATION_LOCK_KEY = 0x666C6F77_00000001
_DRIVERS = frozendict(sqlite="sqlite", postgres="postgresql+psycopg", postgresql="postgresql+psycopg")
_EXPECTED_URL = "expected a file path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"


class DatabaseError(FlowsiftError):
    """The database is unreachable, full or damaged. A retry may succeed."""


class Database:
    """A thread-safe connection pool. Repository functions take the connection of `read` or `write`."""

    def __init__(self, url: sa.URL) -> None:
        self.sqlite_path = Path(url.database or "") if url.drivername == "sqlite" else None
        self.display_url = url.set(query={}).render_as_string(hide_password=True)
        self.engine = sa.create_engine(
            url,
            connect_args={"timeout": BUSY_TIMEOUT_SECONDS}
            if self.sqlite_path
            else {"connect_timeout": url.query.get("connect_timeout", CONNECT_TIMEOUT_SECONDS)},
            json_serializer=lambda value: msgspec.json.encode(value).decode(),
            json_deserializer=msgspec.json.decode,
            hide_parameters=True,
            pool_pre_ping=True,
        )
        if self.sqlite_path:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            sa.event.listen(self.engine, "begin", _begin_sqlite_transaction)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.translate_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Commit if the block succeeds."""
        with self.read() as connection, connection.execution_options(is_writer=True).begin():
            yield connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.IntegrityError:
            raise  # the caller knows what the constraint means
        except sa.exc.DBAPIError as error:
            raise DatabaseError(
                f"database {self.display_url}: {' '.join(str(error.orig).split())}"
            ) from error


@contextmanager
def open_database(url: str | None = None, *, create: bool = True) -> Iterator[Database]:
    """Yield the database at `url`, created or migrated as needed. The default is a private SQLite file."""
    database = Database(_parse_url(url or str(get_data_directory() / "flowsift.db")))
    try:
        with ExitStack() as stack:
            if path := database.sqlite_path:
                if not (create or path.exists()):
                    raise FlowsiftError(f"database {path} does not exist")
                _create_private_file(path)
                # A switch to WAL mode fails, without waiting, if another process is making it too.
                fcntl.flock(stack.enter_context(Path(f"{path}-migration.lock").open("a")), fcntl.LOCK_EX)
            _migrate_schema(database)
        yield database
    finally:
        database.engine.dispose()


def get_data_directory() -> Path:
    return platformdirs.user_data_path("flowsift")


def _parse_url(text: str) -> sa.URL:
    """Errors never quote `text`: the password of a malformed URL cannot be located."""
    try:
        is_path = not any(marker in text for marker in ("://", "@", "password="))
        url = sa.URL.create("sqlite", database=text) if is_path else sa.make_url(text)
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    except sa.exc.ArgumentError, ValueError, KeyError:
        raise FlowsiftError(f"the database URL is not valid; {_EXPECTED_URL}") from None
    if url.drivername != "sqlite":
        if text.count("@") > 1:
            raise FlowsiftError("the database URL has more than one @; write it as %40 in a user or password")
        return url
    if url.database in (None, "", ":memory:"):
        raise FlowsiftError(f"the database URL names no file; {_EXPECTED_URL}")
    return url.set(database=str(Path(url.database).expanduser().resolve()))


def _create_private_file(path: Path) -> None:
    """SQLite gives its journal files the permissions of this one."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(0o600)
    except OSError as error:
        raise DatabaseError(f"database {path} cannot be created: {error.strerror}") from error


def _configure_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # the driver would begin transactions late, and not for DDL
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")


def _begin_sqlite_transaction(connection: sa.Connection) -> None:
    """A deferred transaction that reads and then writes fails immediately under contention."""
    is_writer = connection.get_execution_options().get("is_writer")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")


def list_revisions() -> list[str]:
    """Return the schema revisions, newest first. The module of revision 0001 is named `r0001_*`."""
    return sorted((module.name[1:5] for module in pkgutil.iter_modules(versions.__path__)), reverse=True)


def _migrate_schema(database: Database) -> None:
    """Alembic is slow to import, so a current schema is recognised without it."""
    revisions, revision = list_revisions(), None
    with database.read() as connection:
        if sa.inspect(connection).has_table("alembic_version"):
            revision = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if revision == revisions[0]:
        return
    if revision and revision not in revisions:
        raise FlowsiftError(
            f"database {database.display_url} has schema revision {revision}, from a newer release; "
            f"this release supports up to {revisions[0]}. Upgrade flowsift"
        )
    config = Config()
    config.set_main_option("script_location", "flowsift.triage:migrations")
    with database.write() as connection:
        if not database.sqlite_path:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_KEY)))
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
