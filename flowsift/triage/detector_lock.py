"""Allow one detector per database, with a lock that is released when its process dies."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from flowsift.errors import FlowsiftError
from flowsift.triage.database import Database, DatabaseError

DETECTOR_LOCK_KEY = 0x666C6F77_00000002
# The server then ends the session of a machine that lost power within a minute, not after two hours.
_SET_KEEPALIVES = (
    "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
)


class DetectorRunningError(FlowsiftError):
    """Another detector holds the lock."""


class DetectorLock:
    """Writes use the session that holds the lock, so a detector that lost it cannot commit."""

    def __init__(self, database: Database, connection: sa.Connection) -> None:
        self.database, self._connection = database, connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        if self._connection.invalidated:  # SQLAlchemy would reconnect, without the lock
            raise DatabaseError(
                f"database {self.database.display_url}: the connection that held the detector lock was lost"
            )
        with self.database.translate_errors(), self._connection.begin():
            yield self._connection


@contextmanager
def acquire_detector_lock(database: Database, *, wait: bool = False) -> Iterator[DetectorLock]:
    with ExitStack() as stack:
        connection = stack.enter_context(database.read()).execution_options(is_writer=True)
        if database.sqlite_path:
            file = stack.enter_context(Path(f"{database.sqlite_path}-detector.lock").open("a"))
            is_acquired = _lock_file(file.fileno(), wait)
        else:
            connection.detach()  # closing it then ends the session, and with it the lock
            is_acquired = _lock_session(connection, wait)
            stack.callback(_unlock_session, connection)
        if not is_acquired:
            raise DetectorRunningError(
                f"another detector is running on database {database.display_url}; expected at most one"
            )
        yield DetectorLock(database, connection)


def _lock_file(descriptor: int, wait: bool) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def _lock_session(connection: sa.Connection, wait: bool) -> bool:
    lock = sa.func.pg_advisory_lock if wait else sa.func.pg_try_advisory_lock
    with connection.begin():
        connection.exec_driver_sql(_SET_KEEPALIVES)
        return connection.scalar(sa.select(lock(DETECTOR_LOCK_KEY))) is not False


def _unlock_session(connection: sa.Connection) -> None:
    """The server ends a closed session asynchronously, so a successor could still find it locked."""
    with suppress(sa.exc.SQLAlchemyError):
        if not connection.invalidated:
            connection.execute(sa.select(sa.func.pg_advisory_unlock_all()))
