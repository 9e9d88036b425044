"""The API's OpenAPI document, and a page made from it."""

from collections import defaultdict
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from service.console.rendering import render_page

router = APIRouter(include_in_schema=False)


@router.get("/api/v1/openapi.json")
def get_openapi_document(request: Request) -> dict[str, Any]:
    document = request.app.openapi()
    # The error handler replaces FastAPI's list of problems with one message.
    document["components"]["schemas"]["HTTPValidationError"] = {
        "type": "object",
        "properties": {"detail": {"type": "string"}},
    }
    return document


@router.get("/reference")
def show_reference(request: Request) -> HTMLResponse:
    document = get_openapi_document(request)
    operations_by_tag = defaultdict(list)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            fields = {each["name"]: each["schema"] for each in operation.get("parameters", ())}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            if reference := body.get("schema", {}).get("$ref"):
                fields |= document["components"]["schemas"][reference.rpartition("/")[2]]["properties"]
            row = (method.upper(), path, operation.get("description", ""), fields)
            operations_by_tag[operation["tags"][0]].append(row)
    return render_page(request, "reference.html", operations_by_tag=operations_by_tag)
