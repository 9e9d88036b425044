"""Render pages. Every value is escaped, and no template may mark one as safe."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import ChoiceLoader, Environment, PackageLoader, PrefixLoader, StrictUndefined

from flowsift.detection.formatting import format_bytes, format_count, format_duration

NAVIGATION = (
    ("Inbox", "/"),
    ("Questions", "/questions"),
    ("Models", "/models"),
    ("Suppressions", "/suppressions"),
    ("Upload", "/upload"),
    ("Status", "/status"),
)


def format_time(time: datetime | str | None, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    """`time` is in UTC. Stored findings hold it as ISO 8601 text."""
    return (
        f"{datetime.fromisoformat(time) if isinstance(time, str) else time:{pattern}}" if time else "unknown"
    )


def format_age(time: datetime) -> str:
    return format_duration(max(round((datetime.now(UTC) - time).total_seconds()), 0))


def format_name(name: str) -> str:
    return name.replace("_", " ").capitalize()


def replace_query(request: Request, path: str | None = None, **changes: str | list[str] | None) -> str:
    """Return the request's URL with `changes`. None removes a parameter."""
    query = {name: request.query_params.getlist(name) for name in request.query_params} | changes
    text = urlencode({name: value for name, value in query.items() if value and value != [""]}, doseq=True)
    return f"{path or request.url.path}?{text}".rstrip("?")


_environment = Environment(
    loader=ChoiceLoader(
        [PackageLoader("service.console"), PrefixLoader({"reports": PackageLoader("flowsift.reports")})]
    ),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "time": format_time,
    "age": format_age,
    "name": format_name,
    "duration": format_duration,
    "count_of": format_count,
    "bytes": lambda byte_count: "unknown" if byte_count is None else format_bytes(byte_count),
    "number": "{:,.0f}".format,
}
_environment.globals |= {"navigation": NAVIGATION, "replace_query": replace_query}


def render_page(request: Request, template_name: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    html = _environment.get_template(template_name).render(
        request=request, user=getattr(request.state, "user", None), **context
    )
    return HTMLResponse(html.encode(errors="backslashreplace"), status_code)
