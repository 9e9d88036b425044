"""What a route can ask for: the database, the flow store, and the signed-in user with a role."""

import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, model_validator

from flowsift.flow_store.queries import FlowReader
from flowsift.triage.database import Database
from service.console.accounts import Role, User, find_token_user
from service.console.security import SAFE_METHODS

MAX_ROW_ID = 2**63 - 1

_bearer = HTTPBearer(auto_error=False, description="A token from `flowsift users token NAME`.")


class RequestModel(BaseModel):
    """Rejects unknown fields. An empty string, which a blank form control sends, means the default."""

    model_config = ConfigDict(extra="forbid", str_max_length=10_000)

    @model_validator(mode="before")
    @classmethod
    def remove_blank_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value not in ("", [""])}


async def get_database(request: Request) -> Database:
    return request.app.state.database


async def get_flow_reader(request: Request) -> FlowReader:
    return request.app.state.flow_reader


AppDatabase = Annotated[Database, Depends(get_database)]
AppFlowReader = Annotated[FlowReader, Depends(get_flow_reader)]


def authenticate_user(
    request: Request,
    database: AppDatabase,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)],
) -> User:
    with database.read() as connection:
        if bearer:
            user = find_token_user(connection, bearer.credentials, "api")
        else:
            user = find_token_user(connection, request.session.get("token", ""), "session")
    if not user:
        raise HTTPException(401, "Sign in, or send a valid API token.", {"WWW-Authenticate": "Bearer"})
    if not bearer and request.method not in SAFE_METHODS:
        csrf_token = request.headers.get("X-CSRF-Token", "")
        if not secrets.compare_digest(csrf_token.encode(), request.session["csrf_token"].encode()):
            raise HTTPException(403, "The X-CSRF-Token header does not match the session. Reload the page.")
    request.state.user = user
    return user


Viewer = Annotated[User, Depends(authenticate_user)]


def require_role(role: Role) -> Callable[[User], User]:
    def check_role(user: Viewer) -> User:
        if not user.has_role(role):
            raise HTTPException(403, f"This needs the {role} role; {user.name} has the {user.role} role.")
        return user

    return check_role


Analyst = Annotated[User, Depends(require_role("analyst"))]
Admin = Annotated[User, Depends(require_role("admin"))]
