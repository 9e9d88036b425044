import json

import pytest

from flowsift.errors import DeliveryError
from tests.helpers.event_delivery import deliver_events, make_events, parse_lines
from tests.helpers.mock_http_server import start_mock_server

INVALID_NUMBERS = [0, 5, 6, 19]


def make_bulk_reply(*results):
    return {"items": [{"create": {"status": status, "error": {"type": kind}}} for status, kind in results]}


def handle_bulk_request(body, stored):
    numbers = [event["n"] for event in parse_lines(body)[1::2]]
    stored += [number for number in numbers if number not in INVALID_NUMBERS]
    results = [(400, "document_parsing_exception") if n in INVALID_NUMBERS else (201, "") for n in numbers]
    return 200, make_bulk_reply(*results)


def handle_splunk_request(body, stored):
    for index, envelope in enumerate(parse_lines(body)):
        if envelope["event"]["n"] in INVALID_NUMBERS:
            return 400, {"code": 6, "invalid-event-number": index}
        stored.append(envelope["event"]["n"])
    return 200, {"code": 0}


def handle_webhook_request(body, stored):
    numbers = [event["n"] for event in json.loads(body)]
    if set(numbers) & set(INVALID_NUMBERS):
        return 422, {}
    stored += numbers
    return 200, {}


HANDLERS = {
    "elasticsearch": handle_bulk_request,
    "splunk": handle_splunk_request,
    "webhook": handle_webhook_request,
}


@pytest.mark.parametrize("max_body_bytes", [10_000, 300])
@pytest.mark.parametrize("output", HANDLERS)
def test_each_event_is_stored_or_dead_lettered_exactly_once(output, max_body_bytes, capfd):
    stored = []

    def handle_request(body):
        return (413, b"") if len(body) > max_body_bytes else HANDLERS[output](body, stored)

    with start_mock_server(handle_request) as siem:
        dead_letters = deliver_events(make_events(20), output=output, url=siem.url, token="token")
    records = parse_lines(capfd.readouterr().out)
    assert [record["event"]["n"] for record in records] == INVALID_NUMBERS
    assert {record["output"] for record in records} == {output}
    assert [record["cause"] for record in records] == [letter.cause for letter in dead_letters]
    assert sorted(stored + INVALID_NUMBERS) == list(range(20))


@pytest.mark.parametrize(
    "result",
    [(429, "es_rejected_execution_exception"), (400, "index_closed_exception"), (403, "security_exception")],
)
def test_retryable_item_fails_the_request_before_dead_lettering(result, capfd):
    reply = make_bulk_reply((400, "mapper_parsing_exception"), result)
    with start_mock_server(lambda _: (200, reply)) as siem, pytest.raises(DeliveryError, match=result[1]):
        deliver_events(make_events(), output="elasticsearch", url=siem.url)
    assert not capfd.readouterr().out


def test_request_fails_until_the_dead_letter_file_is_writable(tmp_path):
    path = tmp_path / "missing" / "dead-letters.jsonl"
    with start_mock_server(lambda _: (400, {})) as siem:
        with pytest.raises(DeliveryError, match="FLOWSIFT_ALERT_DEAD_LETTER_PATH"):
            deliver_events(make_events(), output="webhook", url=siem.url, dead_letter_path=path)
        path.parent.mkdir()
        deliver_events(make_events(), output="webhook", url=siem.url, dead_letter_path=path)
    assert [record["event"]["n"] for record in parse_lines(path.read_bytes())] == [0, 1]
