"""The HTTP route table."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import NamedTuple

from service.http.openapi import DocumentationRoutes
from service.http.request_response import Response
from service.http.v1_routes import V1Routes
from service.http.v2_routes import V2Routes

_MODEL = "models/([^/]+)(?:/versions/([^/]+))?"


class Route(NamedTuple):
    method: str
    path_pattern: str
    metric_label: str  # the documented `route` label of flowsift_request_seconds
    handler: Callable[..., Awaitable[Response]]  # takes the request, and a detector if the path names a model


class Router:
    def __init__(self, v1: V1Routes, v2: V2Routes, documentation: DocumentationRoutes) -> None:
        self._routes = (
            Route("POST", f"/v1/{_MODEL}/score", "score", v1.handle_score),
            Route("POST", f"/v1/{_MODEL}/ingest", "ingest", v1.handle_ingest),
            Route("POST", "/v1/ingest", "ingest", v1.handle_ingest),
            Route("GET", "/v1/models", "list_models", v1.handle_list_models),
            Route("POST", f"/v2/{_MODEL}/infer", "infer", v2.handle_infer),
            Route("GET", f"/v2/{_MODEL}/ready", "model_ready", v2.handle_model_ready),
            Route("GET", f"/v2/{_MODEL}", "model_metadata", v2.handle_model_metadata),
            Route("GET", "/v2", "server_metadata", v2.handle_server_metadata),
            Route("GET", r"/(?:docs|openapi)\.json", "document", documentation.handle_document),
            Route("GET", "(?:/docs)?", "page", documentation.handle_page),
        )
        self.match_path = lru_cache(maxsize=256)(self._match_path)

    def _match_path(self, path: str) -> tuple[Route | None, tuple[str, ...]]:
        """Return the route, and the model's name and version if the path has them."""
        for route in self._routes:
            if match := re.fullmatch(f"{route.path_pattern}/?", path):
                return route, match.groups("")
        return None, ()
