"""Accounts, and the tokens of their sessions, sign-in links and scripts. Only hashes are stored."""

import hashlib
import re
import secrets
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal, get_args

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from flowsift.errors import FlowsiftError
from flowsift.triage.database import Database
from flowsift.triage.tables import build_upsert, sessions, signing_keys, users

type Role = Literal["viewer", "analyst", "admin"]
type TokenKind = Literal["session", "link", "api"]

ROLES: tuple[Role, ...] = get_args(Role.__value__)
LINK_USER_NAME = "local"
SESSION_LIFETIME = timedelta(hours=12)
LINK_LIFETIME = timedelta(hours=12)
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 12, 1024

_hasher = PasswordHasher()
_hash_semaphore = threading.Semaphore(2)  # each hash allocates 64 MiB


@dataclass(frozen=True)
class User:
    name: str
    role: Role

    def has_role(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def hash_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise FlowsiftError(
            f"password has {len(password)} characters; "
            f"expected {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH}"
        )
    with _hash_semaphore:
        return _hasher.hash(password)


def add_user(connection: sa.Connection, name: str, role: Role, password_hash: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._@-]{0,63}", name):
        raise FlowsiftError(f"name is {name!r}; expected 1 to 64 lower-case letters, digits or . _ @ -")
    if name == LINK_USER_NAME:
        raise FlowsiftError(f"name {name!r} is reserved for the sign-in link")
    if not _insert_user(connection, name, role, password_hash):
        raise FlowsiftError(f"user {name!r} already exists")


def list_users(connection: sa.Connection) -> list[sa.Row]:
    has_password = users.c.password_hash.is_not(None).label("has_password")
    query = sa.select(*users.c["name", "role", "created_at"], has_password)
    return list(connection.execute(query.order_by(users.c.name)))


def remove_user(connection: sa.Connection, name: str) -> None:
    """The foreign key deletes the user's tokens. Decisions keep their author."""
    _lock_user(connection, name)
    connection.execute(users.delete().where(users.c.name == name))


def set_password(connection: sa.Connection, name: str, password_hash: str) -> None:
    """Also revoke every token of the user."""
    _lock_user(connection, name)
    connection.execute(users.update().where(users.c.name == name).values(password_hash=password_hash))
    revoke_user_tokens(connection, name, "session", "link", "api")


def verify_password(database: Database, name: str, password: str) -> str | None:
    """Return the stored hash if `password` matches. An unknown `name` takes as long as a known one."""
    with database.read() as connection:
        stored_hash = connection.scalar(sa.select(users.c.password_hash).where(users.c.name == name))
    try:
        with _hash_semaphore:
            _hasher.verify(stored_hash or _create_random_hash(), password)
    except VerificationError:
        return None
    return stored_hash


def start_password_session(database: Database, name: str, password: str) -> str | None:
    """Return a session token, or None if `name` or `password` is wrong."""
    if not (verified_hash := verify_password(database, name, password)):
        return None
    with database.write() as connection:
        if _lock_user(connection, name) != verified_hash:  # changed during verification
            return None
        return create_token(connection, name, "session", SESSION_LIFETIME)


def start_link_session(connection: sa.Connection, link_token: str) -> str | None:
    """Consume `link_token` and return a session token, or None if it is unknown, used or expired."""
    name = connection.scalar(
        sessions.delete().where(_is_valid_token(link_token, "link")).returning(sessions.c.user_name)
    )
    return name and create_token(connection, name, "session", SESSION_LIFETIME)


def create_link_token(connection: sa.Connection) -> str | None:
    """Return an admin's one-time token, which replaces earlier ones, unless an account has a password."""
    revoke_user_tokens(connection, LINK_USER_NAME, "link")
    if any(user.has_password for user in list_users(connection)):
        return None
    _insert_user(connection, LINK_USER_NAME, "admin", None)
    return create_token(connection, LINK_USER_NAME, "link", LINK_LIFETIME)


def create_token(connection: sa.Connection, name: str, kind: TokenKind, lifetime: timedelta) -> str:
    _lock_user(connection, name)
    token, now = secrets.token_urlsafe(32), datetime.now(UTC)
    connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
    values = {"user_name": name, "kind": kind, "created_at": now, "expires_at": now + lifetime}
    connection.execute(sessions.insert().values(token_hash=_hash_token(token), **values))
    return token


def find_token_user(connection: sa.Connection, token: str, kind: TokenKind) -> User | None:
    query = sa.select(*users.c["name", "role"]).join_from(users, sessions).where(_is_valid_token(token, kind))
    row = connection.execute(query).first()
    return User(*row) if row else None


def revoke_token(connection: sa.Connection, token: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.token_hash == _hash_token(token)))


def revoke_user_tokens(connection: sa.Connection, name: str, *kinds: TokenKind) -> int:
    delete = sessions.delete().where(sessions.c.user_name == name, sessions.c.kind.in_(kinds))
    return connection.execute(delete).rowcount


def load_cookie_key(database: Database) -> str:
    """The key is in the database, so that sessions outlive a restart and replicas share them."""
    with database.write() as connection:
        insert = build_upsert(connection, signing_keys).values(purpose="cookie", secret=secrets.token_hex(32))
        connection.execute(insert.on_conflict_do_nothing())
        query = sa.select(signing_keys.c.secret).where(signing_keys.c.purpose == "cookie")
        return connection.execute(query).scalar_one()


def _insert_user(connection: sa.Connection, name: str, role: Role, password_hash: str | None) -> bool:
    """Return False if the user exists."""
    values = {"name": name, "role": role, "password_hash": password_hash, "created_at": datetime.now(UTC)}
    insert = build_upsert(connection, users).values(values).on_conflict_do_nothing()
    return bool(connection.scalar(insert.returning(users.c.name)))


def _lock_user(connection: sa.Connection, name: str) -> str | None:
    """Return the user's password hash."""
    row = connection.execute(users.select().where(users.c.name == name).with_for_update()).first()
    if not row:
        raise FlowsiftError(f"there is no user named {name!r}")
    return row.password_hash


def _is_valid_token(token: str, kind: TokenKind) -> sa.ColumnElement[bool]:
    is_unexpired = sessions.c.expires_at > datetime.now(UTC)
    return sa.and_(sessions.c.token_hash == _hash_token(token), sessions.c.kind == kind, is_unexpired)


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@cache
def _create_random_hash() -> str:
    return _hasher.hash(secrets.token_hex(32))
