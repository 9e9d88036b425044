"""The outermost ASGI application. It authenticates every HTTP request except the health probes."""

import logging
from time import perf_counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from flowsift.errors import DeliveryError, FlowsiftError, LimitExceededError, UnknownModelError
from service.core import metrics
from service.core.admission import AdmissionController
from service.core.auth import Authenticator
from service.core.model_registry import ModelRegistry
from service.errors import (
    ClientDisconnectedError,
    ForbiddenError,
    OverloadedError,
    StoreUnavailableError,
    UnauthorizedError,
)
from service.http.request_response import Request, Response, build_error_response
from service.http.routing import Router

logger = logging.getLogger(__name__)

# Only these two groups of paths are forwarded to BentoML's application. Its other routes are unreachable.
PROBE_PATHS = frozendict(
    {
        "/livez": "/livez",
        "/healthz": "/livez",
        "/readyz": "/readyz",
        "/v2/health/live": "/livez",
        "/v2/health/ready": "/readyz",
    }
)
AUTHENTICATED_BENTOML_PATHS = frozenset(
    {"/metrics", "/static_content/swagger-ui.css", "/static_content/swagger-ui-bundle.js"}
)
ERROR_STATUSES = (
    (UnauthorizedError, 401),
    (ForbiddenError, 403),
    (UnknownModelError, 404),
    (LimitExceededError, 413),
    ((OverloadedError, DeliveryError, StoreUnavailableError), 503),
)
_MAX_PATH_LENGTH = 300  # bounds the keys of the router's cache


class AsgiApplication:
    def __init__(
        self,
        router: Router,
        authenticator: Authenticator,
        admission: AdmissionController,
        model_registry: ModelRegistry,
        bentoml_app: ASGIApp,
    ) -> None:
        self._router = router
        self._authenticator = authenticator
        self._admission = admission
        self._model_registry = model_registry
        self._bentoml_app = bentoml_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._bentoml_app(scope, receive, send)
        start_time = perf_counter()
        path, method = scope["path"], scope["method"]
        if path in PROBE_PATHS:
            if path.startswith("/v2/"):
                return await self._send_v2_probe_response(scope, receive, send)
            return await self._bentoml_app({**scope, "path": PROBE_PATHS[path]}, receive, send)
        route, name_and_version = self._router.match_path(path[:_MAX_PATH_LENGTH])
        with self._admission.create_reservation() as reservation:
            request = Request(scope, receive, reservation, name_and_version)
            headers = request.headers
            try:
                self._authenticator.check_token(
                    headers.get(b"authorization", b""), allow_basic=method == "GET"
                )
                self._authenticator.check_origin(headers.get(b"host", b"localhost"), headers.get(b"origin"))
                if path in AUTHENTICATED_BENTOML_PATHS:
                    return await self._bentoml_app(scope, receive, send)
                if route is None:
                    response = build_error_response("Unknown path. The page at / lists the paths.", 404)
                elif route.method != method:
                    response = build_error_response(
                        f"The method is {method}; expected {route.method}.",
                        405,
                        (b"allow", route.method.encode()),
                    )
                elif name_and_version:
                    response = await route.handler(
                        request, self._model_registry.get_detector(*name_and_version)
                    )
                else:
                    response = await route.handler(request)
            except ClientDisconnectedError:
                return None
            except Exception as error:
                response = _convert_exception(error, path, method)
            if response.status != 200 and b"expect" in headers:
                # The client may now omit the body, and its next request would be parsed as that body.
                response = response._replace(headers=(*response.headers, (b"connection", b"close")))
            route_label = route.metric_label if route else "other"
            metrics.observe_request(route_label, response.status, perf_counter() - start_time)
            await response.send(send, reservation)

    async def _send_v2_probe_response(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the status of BentoML's probe with the JSON body that KServe's client parses."""
        messages: list[Message] = []

        async def collect_message(message: Message) -> None:
            messages.append(message)

        await self._bentoml_app({**scope, "path": PROBE_PATHS[scope["path"]]}, receive, collect_message)
        status, field = messages[0]["status"], scope["path"].rpartition("/")[2]
        await JSONResponse({field: status == 200}, status)(scope, receive, send)


def _convert_exception(error: Exception, path: str, method: str) -> Response:
    if not isinstance(error, FlowsiftError):
        logger.error("An HTTP request failed", exc_info=error)
        return build_error_response("Internal error. The service's log has the cause.", 500)
    # The Open Inference Protocol specifies 400. All shippers drop a 422, but syslog-ng retries a 400 forever.
    default_status = 400 if path.startswith("/v2") else 422
    status = next((status for types, status in ERROR_STATUSES if isinstance(error, types)), default_status)
    headers = []
    if isinstance(error, OverloadedError | DeliveryError | StoreUnavailableError):
        headers.append((b"retry-after", b"%d" % error.retry_after_seconds))
    elif isinstance(error, UnauthorizedError):
        headers.append((b"www-authenticate", b'Bearer realm="flowsift"'))
        if method == "GET":
            headers.append((b"www-authenticate", b'Basic realm="flowsift: the token is the password"'))
    return build_error_response(str(error).encode(errors="replace").decode(), status, *headers)
