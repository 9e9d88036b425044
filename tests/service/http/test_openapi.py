import json
import subprocess
import sys

from tests.helpers.service_process import TOKEN


def test_openapi_examples_are_accepted(service):
    example_count = 0
    for path, operations in service.http.get("/docs.json").json()["paths"].items():
        for content_type, media in (
            operations.get("post", {}).get("requestBody", {}).get("content", {}).items()
        ):
            if example := media.get("example"):
                body = json.dumps(example) if content_type == "application/json" else example
                reply = service.http.post(path, content=body, headers={"content-type": content_type})
                assert (
                    reply.status_code == 200
                    and '"error":' not in reply.text
                    and '"rejected":1' not in reply.text
                )
                example_count += 1
    assert example_count == 7


def test_schemathesis_finds_no_500_and_no_undocumented_reply(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{service.url}/docs.json",
        "--checks",
        checks,
    ]
    options = [
        "--seed",
        "1",
        "--max-examples",
        "15",
        "--phases",
        "fuzzing",
        "--suppress-health-check",
        "all",
    ]
    header = ["--header", f"Authorization: Bearer {TOKEN}"]
    run = subprocess.run([*command, *options, *header], capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0 and " passed" in run.stdout, run.stdout[-4000:] + run.stderr
