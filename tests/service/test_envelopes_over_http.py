import json

import pytest

from tests.helpers.envelope_factories import FORMATTERS


@pytest.mark.parametrize("flow_count", [3, 100])  # with and without micro-batching
@pytest.mark.parametrize("form", FORMATTERS)
def test_wrapped_or_renamed_flows_get_the_same_verdicts(
    service, score_path, flows, verdicts, form, flow_count
):
    headers = {"content-type": "application/json"}  # also for CSV: the format is detected from the content
    response = service.http.post(score_path, content=FORMATTERS[form](flows[:flow_count]), headers=headers)
    assert response.status_code == 200, response.text
    results = (
        response.json() if response.text[0] == "[" else list(map(json.loads, response.text.splitlines()))
    )
    assert [(each.get("label"), each.get("score")) for each in results] == [
        (each["label"], each["score"]) for each in verdicts[:flow_count]
    ]
