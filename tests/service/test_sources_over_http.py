"""A canonical model scores the text and JSON forms of every source over HTTP."""

import json
from pathlib import Path

import pytest

from tests.helpers.service_process import start_service

SAMPLES = Path(__file__).parents[1] / "flowsift/layouts/samples"


@pytest.fixture(scope="module")
def get_first_score(canonical_model):
    def post_sample(path):
        headers = {"content-type": "application/json" if "json" in path.suffix else "text/plain"}
        url = f"/v1/models/{canonical_model}/score"
        response = service.http.post(url, content=path.read_bytes(), headers=headers)
        assert response.status_code == 200, response.text
        verdicts = response.json() if response.text[0] == "[" else map(json.loads, response.text.splitlines())
        scores = [verdict["score"] for verdict in verdicts if verdict.get("score") is not None]
        assert scores, response.text
        return scores[0]

    with start_service(canonical_model) as service:
        yield post_sample


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_one_connection_gets_the_same_score_from_every_source(get_first_score, path):
    assert get_first_score(path) == get_first_score(SAMPLES / "suricata-flow-and-netflow.jsonl")
