import asyncio
from base64 import b64encode

import httpx
import pytest
from starlette.responses import Response

from service.http.asgi_app import AsgiApplication
from tests.helpers.service_process import TOKEN, read_metric


def test_only_probes_are_unauthenticated(service, score_path):
    anonymous = httpx.Client(base_url=service.url, trust_env=False)
    for path in ["/livez", "/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]:
        assert anonymous.get(path).status_code == 200
    protected_paths = [
        "/",
        "/docs.json",
        "/schema.json",
        "/metrics",
        "/static_content/swagger-ui.css",
        "/livez/",
        "/assets/x",
    ]
    for path in [*protected_paths, "/v1/models", "/v2", score_path, "/livez%2F..%2Fmetrics"]:
        assert anonymous.get(path).status_code == anonymous.post(path).status_code == 401
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    assert anonymous.get("/metrics", headers=upgrade).status_code == 401
    for header in ["Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN, "Basic !", f"Basic {TOKEN}"]:
        assert anonymous.get("/metrics", headers={"Authorization": header}).status_code == 401
    assert service.http.get("/schema.json").status_code == 404
    assert TOKEN not in service.read_log()


def test_basic_authentication_is_accepted_for_get_only(service, score_path):
    basic = {"Authorization": f"Basic {b64encode(f'me:{TOKEN}'.encode()).decode()}"}
    page = service.http.get("/", headers=basic).text
    assert "//" not in page  # no third-party resources
    for path in ["docs.json", "static_content/swagger-ui.css", "static_content/swagger-ui-bundle.js"]:
        assert path in page and service.http.get(path, headers=basic).status_code == 200
    assert service.http.post(score_path, headers=basic).status_code == 401


@pytest.mark.parametrize("probe", ["live", "ready"])
def test_health_routes_return_json_without_a_token(service, probe):
    assert httpx.get(f"{service.url}/v2/health/{probe}", trust_env=False).json() == {probe: True}


def test_failed_probe_keeps_its_status_and_reports_false():
    async def get_reply():
        transport = httpx.ASGITransport(
            AsgiApplication(None, None, None, None, bentoml_app=Response(status_code=503))
        )
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.get("http://localhost/v2/health/live")

    reply = asyncio.run(get_reply())
    assert (reply.status_code, reply.json()) == (503, {"live": False})


@pytest.mark.parametrize(
    ("path", "expected_label"),
    [
        ("/v1/models/MODEL/score", "score"),
        ("/v1/models/MODEL/ingest", "ingest"),
        ("/v1/models", "list_models"),
        ("/v2/models/MODEL/infer", "infer"),
        ("/v2/models/MODEL/ready", "model_ready"),
        ("/v2/models/MODEL", "model_metadata"),
        ("/v2", "server_metadata"),
        ("/docs.json", "document"),
        ("/", "page"),
        ("/absent", "other"),
    ],
)
def test_request_metric_has_the_route_label(service, zeek_model, path, expected_label):
    count_before = read_metric(service, "flowsift_request_seconds_count", route=expected_label) or 0
    service.http.get(path.replace("MODEL", zeek_model))
    assert read_metric(service, "flowsift_request_seconds_count", route=expected_label) == count_before + 1
