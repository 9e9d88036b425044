"""The signed-in user's account, and the list of users."""

from datetime import datetime

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from service.console import accounts
from service.console.dependencies import Admin, AppDatabase, RequestModel, Viewer
from service.console.rendering import render_page
from service.console.routes.sign_in import get_client_address

router = APIRouter(tags=["Accounts"])


class Account(BaseModel):
    name: str
    role: accounts.Role
    created_at: datetime
    has_password: bool


class PasswordChange(RequestModel):
    current_password: str
    new_password: str


@router.get("/account", include_in_schema=False)
def show_account(request: Request, user: Viewer, database: AppDatabase) -> HTMLResponse:
    listed_accounts = list_users(user, database) if user.has_role("admin") else []
    is_link_user = user.name == accounts.LINK_USER_NAME
    return render_page(request, "account.html", accounts=listed_accounts, is_link_user=is_link_user)


@router.get("/api/v1/session")
def get_current_user(user: Viewer) -> accounts.User:
    """Return the caller's name and role."""
    return user


@router.delete("/api/v1/session", status_code=204)
def sign_out(request: Request, database: AppDatabase) -> None:
    """Revoke the session of the cookie."""
    with database.write() as connection:
        accounts.revoke_token(connection, request.session.get("token", ""))
    request.session.clear()


@router.post("/api/v1/password", status_code=204)
def change_password(request: Request, change: PasswordChange, user: Viewer, database: AppDatabase) -> None:
    """Change the caller's password, and revoke all of the caller's sessions and API tokens."""
    request.app.state.sign_in_limiter.record_attempt(get_client_address(request), user.name)
    if not accounts.verify_password(database, user.name, change.current_password):
        raise HTTPException(403, "The current password is wrong.")
    request.app.state.sign_in_limiter.record_success(get_client_address(request), user.name)
    password_hash = accounts.hash_password(change.new_password)
    with database.write() as connection:
        accounts.set_password(connection, user.name, password_hash)


@router.get("/api/v1/users")
def list_users(user: Admin, database: AppDatabase) -> list[Account]:
    """List the accounts. Needs an admin."""
    with database.read() as connection:
        return [Account(**row._mapping) for row in accounts.list_users(connection)]
