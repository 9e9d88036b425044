"""The only routes that need no session."""

import secrets

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from service.console import accounts
from service.console.dependencies import AppDatabase, RequestModel
from service.console.rendering import render_page

router = APIRouter(tags=["Accounts"])


class Credentials(RequestModel):
    name: str = Field(max_length=64)
    password: str = Field(max_length=accounts.MAX_PASSWORD_LENGTH)


class SignInLink(RequestModel):
    token: str


class Session(BaseModel):
    csrf_token: str


@router.get("/sign-in", include_in_schema=False)
def show_sign_in(request: Request) -> HTMLResponse:
    return render_page(request, "sign_in.html")


@router.post("/api/v1/session")
def sign_in_with_password(request: Request, credentials: Credentials, database: AppDatabase) -> Session:
    """Set the session cookie. Requests that use it to write must send csrf_token as X-CSRF-Token."""
    name, limiter = credentials.name.strip().lower(), request.app.state.sign_in_limiter
    limiter.record_attempt(get_client_address(request), name)
    if not (token := accounts.start_password_session(database, name, credentials.password)):
        raise HTTPException(401, "The name or the password is wrong.")
    limiter.record_success(get_client_address(request), name)
    return _store_session(request, token)


@router.post("/api/v1/session/link")
def sign_in_with_link(request: Request, link: SignInLink, database: AppDatabase) -> Session:
    """Exchange the token of a one-time link for the session cookie."""
    if not request.app.state.settings.is_local:
        raise HTTPException(401, "Sign-in links work only on loopback. Sign in with a password.")
    request.app.state.sign_in_limiter.record_attempt(get_client_address(request), "")
    with database.write() as connection:
        token = accounts.start_link_session(connection, link.token)
    if not token:
        raise HTTPException(401, "This link is used or expired. Restart flowsift console for a new one.")
    return _store_session(request, token)


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def _store_session(request: Request, token: str) -> Session:
    request.session.update(token=token, csrf_token=secrets.token_urlsafe(32))
    return Session(csrf_token=request.session["csrf_token"])
