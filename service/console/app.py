"""The application factory, and the mapping from errors to responses."""

import hashlib
from http import HTTPStatus
from importlib.metadata import version
from urllib.parse import urlencode

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.middleware.sessions import SessionMiddleware
from starlette.staticfiles import StaticFiles

from flowsift.errors import FlowsiftError
from flowsift.flow_store.queries import FlowReader
from flowsift.flow_store.storage import StorageError
from flowsift.triage.database import Database, DatabaseError
from service.console.accounts import SESSION_LIFETIME, load_cookie_key
from service.console.dependencies import authenticate_user
from service.console.jobs import JobConflictError
from service.console.rendering import render_page
from service.console.routes import (
    accounts,
    decisions,
    findings,
    hosts,
    inbox,
    jobs,
    labels,
    models,
    questions,
    reference,
    sign_in,
    status,
    suppressions,
    uploads,
)
from service.console.security import HEALTH_PATH, SecurityMiddleware, SignInLimiter
from service.console.settings import ConsoleSettings

MAX_BODY_BYTES = 2**20
# Every route of these modules requires at least a viewer.
PROTECTED_MODULES = (
    inbox,
    findings,
    decisions,
    hosts,
    suppressions,
    questions,
    labels,
    models,
    uploads,
    jobs,
    status,
    accounts,
    reference,
)


def create_app(database: Database, settings: ConsoleSettings) -> FastAPI:
    app = FastAPI(
        title="flowsift console",
        version=version("flowsift"),
        openapi_url=None,  # `reference` serves it to signed-in users
        max_body_size=MAX_BODY_BYTES,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, FlowsiftError), _render_error
        ),
    )
    app.state.database, app.state.settings, app.state.sign_in_limiter = database, settings, SignInLimiter()
    app.state.flow_reader = FlowReader(database, settings.store_location)
    app.include_router(sign_in.router)
    for module in PROTECTED_MODULES:
        app.include_router(module.router, dependencies=[Depends(authenticate_user)])
    app.add_api_route(HEALTH_PATH, _report_health, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("service.console", "static")]))
    is_https = settings.url.startswith("https:")
    # Browsers share cookies between ports, so each console needs its own cookie name.
    cookie_name = f"flowsift-{hashlib.sha256(settings.url.encode()).hexdigest()[:8]}"
    app.add_middleware(
        SessionMiddleware,
        secret_key=load_cookie_key(database),
        session_cookie=f"__Host-{cookie_name}" if is_https else cookie_name,
        max_age=int(SESSION_LIFETIME.total_seconds()),
        https_only=is_https,
    )
    app.add_middleware(SecurityMiddleware, allowed_hosts=settings.list_allowed_hosts())
    return app


async def _report_health() -> dict[str, str]:
    return {"status": "ok"}


async def _render_error(request: Request, error: Exception) -> Response:
    headers = None
    match error:
        case HTTPException():
            status_code, message, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            # The rejected value is left out: it may be a password.
            problems = (
                f"{each['loc'][:2][-1]}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()[:3]
            )
            status_code, message = 422, "; ".join(problems)
        case JobConflictError():
            status_code, message = 409, str(error)
        case DatabaseError() | StorageError():
            status_code = 503
            is_signed_in = hasattr(request.state, "user")
            message = str(error) if is_signed_in else "The database is unavailable."
        case _:
            status_code, message = 422, str(error)
    if request.url.path.startswith("/api/"):
        return JSONResponse(
            {"detail": message.encode(errors="backslashreplace").decode()}, status_code, headers
        )
    if status_code == 401:
        target = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/sign-in?{urlencode({'next': target})}", 303)
    return render_page(
        request, "error.html", status_code, title=HTTPStatus(status_code).phrase, message=message
    )
