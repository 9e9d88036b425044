"""The API page and the OpenAPI document of the served models. msgspec generates the schemas of structs."""

from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec

from flowsift.schema.fields import Field
from flowsift.scoring.detector import Detector
from flowsift.scoring.serialization import Verdict
from service.core.example_flow import build_example_flow
from service.core.ingest import Receipt
from service.core.model_registry import ModelRegistry
from service.http.request_response import (
    ARROW_MEDIA_TYPE,
    JSON_ENCODER,
    NDJSON_MEDIA_TYPE,
    Request,
    Response,
    build_json_response,
)
from service.http.schemas import (
    Error,
    InferenceRequest,
    InferenceResponse,
    ModelReadiness,
    ServedModel,
    Skipped,
)
from service.inference.protocol import ModelMetadata, ServerMetadata

type JsonObject = dict[str, Any]

_STRUCTS = (
    Verdict,
    Error,
    Skipped,
    Receipt,
    ServedModel,
    InferenceRequest,
    InferenceResponse,
    ServerMetadata,
    ModelMetadata,
    ModelReadiness,
)
_REFERENCE_TEMPLATE = "#/components/schemas/{name}"
_STRING, _NUMBER = {"type": "string"}, {"type": "number"}
_BINARY_CONTENT = {"schema": {"type": "string", "format": "binary"}}
_COMMON_ERRORS = frozendict(
    {
        "401": "The token is missing or incorrect.",
        "403": "The service has no token, and the Host or Origin header is not localhost.",
        "404": "The model is not served.",
    }
)
_POST_ERRORS = frozendict(
    {
        "413": "The request exceeds a limit on size, records or nesting.",
        "503": "Overloaded, or alert delivery or the flow store failed. Retry after `Retry-After` seconds.",
    }
)


class DocumentationRoutes:
    def __init__(self, model_registry: ModelRegistry, requires_token: bool, has_store: bool) -> None:
        self._has_store = has_store
        self._model_registry = model_registry
        self._requires_token = requires_token

    async def handle_page(self, request: Request) -> Response:
        """Replaces BentoML's page, which loads a tracking script."""
        return Response(files("service.http").joinpath("page.html").read_bytes(), b"text/html; charset=utf-8")

    async def handle_document(self, request: Request) -> Response:
        detectors = {
            name: self._model_registry.get_detector(name) for name in self._model_registry.list_names()
        }
        return build_json_response(build_openapi_document(detectors, self._requires_token, self._has_store))


def build_openapi_document(
    detectors: dict[str, Detector], requires_token: bool, has_store: bool = False
) -> JsonObject:
    _, schemas = msgspec.json.schema_components(_STRUCTS, ref_template=_REFERENCE_TEMPLATE)
    schemas["Answer"] = {"anyOf": [_build_reference(struct) for struct in (Verdict, Error, Skipped)]}
    paths = _build_service_paths()
    if has_store:
        paths["/v1/ingest"] = {"post": _build_store_operation()}
    for name, detector in detectors.items():
        schemas[f"{name}.Flow"] = _build_flow_schema(detector)
        paths |= _build_model_paths(name, detector)
    description = "Use `NAME:VERSION` as the model to select a version. Bodies may be compressed with gzip."
    return {
        "openapi": "3.1.0",
        "info": {"title": "flowsift", "version": version("flowsift"), "description": description},
        "tags": [{"name": name} for name in dict.fromkeys([*detectors, "service"])],
        "paths": paths,
        "security": [{"token": []}] if requires_token else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_service_paths() -> JsonObject:
    served_models = {"type": "array", "items": _build_reference(ServedModel)}
    return {
        "/v1/models": {"get": _build_operation("service", "List the served versions", served_models)},
        "/v2": {"get": _build_operation("service", "Server metadata", _build_reference(ServerMetadata))},
        "/metrics": {"get": _build_text_operation("Prometheus metrics")},
        "/livez": {"get": _build_text_operation("Whether every worker is alive") | {"security": []}},
        "/readyz": {"get": _build_text_operation("Whether the models are warmed up") | {"security": []}},
    }


def _build_store_operation() -> JsonObject:
    content = {
        "application/json": {"schema": {"type": "array", "items": {"type": "object"}}},
        NDJSON_MEDIA_TYPE.decode(): {"schema": _STRING},
        "text/csv": {"schema": _STRING},
    }
    errors = {"422": "The body has no flows or names of a known source."}
    operation = _build_operation("service", "Store flows", _build_reference(Receipt), content, errors)
    sensor = {"name": "sensor", "in": "query", "schema": _STRING, "description": "The sender's name."}
    return operation | {"parameters": [sensor]}


def _build_model_paths(name: str, detector: Detector) -> JsonObject:
    example = build_example_flow(detector)
    flow_content = _build_flow_content(name, example)
    flow_errors = {
        "422": "The body cannot be read as flows, a single object sent to /score cannot be scored, "
        "or every record sent to /ingest is skipped."
    }
    score = _build_operation(
        name, "Score flows", _build_one_or_many_schema("Answer"), flow_content, flow_errors
    )
    score["responses"]["200"]["content"] |= {
        NDJSON_MEDIA_TYPE.decode(): {},
        ARROW_MEDIA_TYPE.decode(): _BINARY_CONTENT,
    }
    score["parameters"] = [
        {
            "name": "reasons",
            "in": "query",
            "schema": {"type": "boolean"},
            "description": "Add the features that contribute most to each verdict.",
        }
    ]
    ingest = _build_operation(
        name, "Score flows and deliver their alerts", _build_reference(Receipt), flow_content, flow_errors
    )
    inputs = [
        {
            "name": key,
            "datatype": "BYTES" if isinstance(value, str) else "FP64",
            "shape": [1],
            "data": [value],
        }
        for key, value in example.items()
    ]
    infer = _build_operation(
        name,
        "Score named columns",
        _build_reference(InferenceResponse),
        {"application/json": {"schema": _build_reference(InferenceRequest), "example": {"inputs": inputs}}},
        {"400": "The inputs do not match the model's metadata."},
    )
    metadata = _build_operation(name, "Inputs and outputs", _build_reference(ModelMetadata))
    readiness = _build_operation(name, "Readiness", _build_reference(ModelReadiness))
    return {
        f"/v1/models/{name}/score": {"post": score},
        f"/v1/models/{name}/ingest": {"post": ingest},
        f"/v2/models/{name}/infer": {"post": infer},
        f"/v2/models/{name}": {"get": metadata},
        f"/v2/models/{name}/ready": {"get": readiness},
    }


def _build_flow_content(model_name: str, example: JsonObject) -> JsonObject:
    csv_example = "".join(",".join(map(str, row)) + "\n" for row in (example, example.values()))
    lines_example = JSON_ENCODER.encode_lines([example] * 2).decode()
    return {
        "application/json": {"schema": _build_one_or_many_schema(f"{model_name}.Flow"), "example": example},
        NDJSON_MEDIA_TYPE.decode(): {"schema": _STRING, "example": lines_example},
        "text/csv": {"schema": _STRING, "example": csv_example},
        "application/msgpack": _BINARY_CONTENT,
        ARROW_MEDIA_TYPE.decode(): _BINARY_CONTENT,
    }


def _build_flow_schema(detector: Detector) -> JsonObject:
    layout = detector.layout
    identifier = {"description": "Not scored. Included in alerts."}
    properties = {field.name: _build_field_schema(field) for field in layout.fields}
    return {
        "type": "object",
        "description": f"A {layout.title} flow. Keys may be nested, in any case; numbers may be strings.",
        "properties": properties | {field.name: identifier for field in layout.identifiers},
        "required": [field.name for field in layout.fields if not field.optional],
    }


def _build_field_schema(field: Field) -> JsonObject:
    schema: JsonObject = _STRING if field.text else {"anyOf": [_STRING, _NUMBER]} if field.time else _NUMBER
    return schema | ({"description": f"Aliases: {', '.join(field.aliases)}"} if field.aliases else {})


def _build_operation(
    tag: str,
    summary: str,
    response_schema: JsonObject,
    request_content: JsonObject | None = None,
    extra_errors: dict[str, str] | None = None,
) -> JsonObject:
    errors = {**_COMMON_ERRORS, **(_POST_ERRORS if request_content else {}), **(extra_errors or {})}
    responses = {"200": _build_response(summary, response_schema)}
    for status, description in sorted(errors.items()):
        responses[status] = _build_response(description, _build_reference(Error))
    operation: JsonObject = {"tags": [tag], "summary": summary, "responses": responses}
    if request_content:
        operation["requestBody"] = {"required": True, "content": request_content}
    return operation


def _build_text_operation(summary: str) -> JsonObject:
    responses = {
        "200": _build_response(summary, _STRING, "text/plain"),
        "default": {"description": "Failure."},
    }
    return {"tags": ["service"], "summary": summary, "responses": responses}


def _build_response(description: str, schema: JsonObject, media_type: str = "application/json") -> JsonObject:
    return {"description": description, "content": {media_type: {"schema": schema}}}


def _build_one_or_many_schema(component_name: str) -> JsonObject:
    reference = _build_reference(component_name)
    return {"anyOf": [reference, {"type": "array", "items": reference}]}


def _build_reference(component: type | str) -> JsonObject:
    name = component if isinstance(component, str) else component.__name__
    return {"$ref": _REFERENCE_TEMPLATE.format(name=name)}
