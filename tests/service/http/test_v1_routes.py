import gzip
import json
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.environment import find_executable
from tests.helpers.http_bodies import (
    ARROW,
    BODIES,
    FORM,
    JSON,
    NDJSON,
    build_table,
    decode_results,
    encode_arrow,
    encode_csv,
    encode_lines,
    post_body,
)
from tests.helpers.service_process import TOKEN, read_metric


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize("body_name", BODIES)
def test_verdicts_match_across_body_formats(service, score_path, flows, verdicts, body_name, count):
    encode, content_type, reply_type = BODIES[body_name]
    for declared in (content_type, FORM):
        reply = post_body(service, score_path, encode(flows[:count]), declared)
        assert decode_results(reply) == verdicts[:count]
        assert reply.headers["content-type"] == reply_type


def test_content_encoding_header_is_applied(service, score_path, flows, verdicts):
    for name, compress in [("gzip", gzip.compress), ("deflate", zlib.compress)]:
        assert (
            decode_results(
                post_body(service, score_path, compress(encode_lines(flows)), content_encoding=name)
            )
            == verdicts
        )
    assert "gzip" in post_body(service, score_path, b"\x00abc", content_encoding="snappy").json()["error"]


def test_accept_header_selects_the_response_format(service, score_path, flows, verdicts):
    for body, accept in [
        (encode_lines(flows[:2]), ARROW),
        (encode_arrow(build_table(flows[:2])), JSON),
        (encode_csv(flows[:2]), NDJSON),
    ]:
        reply = post_body(service, score_path, body, FORM, accept=accept)
        assert (reply.headers["content-type"], decode_results(reply)) == (accept, verdicts[:2])


def test_curl_needs_no_content_type(service, score_path, flows, verdicts):
    command = [find_executable("curl"), "-s", "--noproxy", "*", "-H", f"Authorization: Bearer {TOKEN}"]
    reply = subprocess.check_output([*command, "-d", json.dumps(flows[0]), service.url + score_path])
    assert json.loads(reply) == verdicts[0]


def test_path_selects_a_model_version(service, flows, verdicts):
    name, version = verdicts[0]["model"].split(":")
    for model in (f"{name}:{version}", f"{name}/versions/{version}"):
        assert service.http.post(f"/v1/models/{model}/score", json=flows[0]).json() == verdicts[0]
    for model in (f"{name}:{version[:-1]}", "other"):
        reply = service.http.post(f"/v1/models/{model}/score", json=flows[0])
        assert reply.status_code == 404 and verdicts[0]["model"] in reply.text


def test_reasons_parameter_adds_reasons(service, score_path, flows, verdicts):
    row = next(row for row, verdict in enumerate(verdicts) if verdict["attack"])
    result = service.http.post(f"{score_path}?reasons=true", json=flows[row]).json()
    table_rows = decode_results(
        post_body(service, f"{score_path}?reasons=1", encode_arrow(build_table(flows)), ARROW)
    )
    assert json.loads(table_rows[row]["reasons"]) == result["reasons"]
    assert set(result.pop("reasons")[0]) == {"feature", "value", "weight"}
    assert result == verdicts[row]


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize("content_type", [NDJSON, FORM])
@pytest.mark.parametrize(
    "invalid_line", [b"{}", b'{"cut": ', b"garbage", b"[notice] x", b"7", b"\x07\xfe", b"[" * 5000]
)
def test_invalid_line_does_not_affect_other_records(
    service, score_path, flows, verdicts, invalid_line, content_type, count
):
    for index in (0, 1, count):
        body = b"\n".join(
            filter(None, [encode_lines(flows[:index]), invalid_line, encode_lines(flows[index:count])])
        )
        results = decode_results(post_body(service, score_path, body, content_type))
        assert list(results.pop(index)) == ["error"]
        assert results == verdicts[:count]


@pytest.mark.parametrize("count", [2, 400])
@pytest.mark.parametrize(
    "value",
    [b'"\x96"', b'"\\ud800"', b"1e999", b"9" * 400, b"NaN", b"[1]", b"true"],
    ids=lambda value: repr(value[:9]),
)
def test_invalid_value_does_not_affect_other_records(
    service, zeek_model, score_path, flows, verdicts, value, count
):
    for field in ("orig_pkts", "history", "uid", "_path"):
        body = json.dumps([*flows[:count], {**flows[0], field: "@"}]).encode().replace(b'"@"', value)
        assert decode_results(post_body(service, score_path, body))[:-1] == verdicts[:count]
        assert post_body(service, f"/v1/models/{zeek_model}/ingest", body).status_code == 200


def test_errors_and_skipped_events_keep_their_indices(service, score_path, flows, verdicts):
    batch = [None, flows[0], {**flows[1], "orig_pkts": "many"}, {"_path": "dns"}, flows[2]]
    for body in (json.dumps(batch), msgpack.packb(batch)):
        results = decode_results(post_body(service, score_path, body, FORM))
        assert [next(iter(result)) for result in results] == ["error", "label", "error", "skipped", "label"]
        assert results[4] == verdicts[2]
    truncated = decode_results(
        post_body(service, score_path, b"".join(map(msgpack.packb, flows[:2]))[:-5], FORM)
    )
    assert truncated[0] == verdicts[0] and "truncated" in truncated[1]["error"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{}",
        b'{"a": 1}',
        b'{\n"a": 1,\n',
        b"[{}, ",
        b"null",
        b"a,b\n1,2\n",
        b"\x1f\x8b..",
        b"\xff" * 9,
        b"\x81",
    ],
)
def test_unreadable_body_returns_422(service, score_path, body):
    for content_type in (JSON, FORM):
        reply = post_body(service, score_path, body, content_type)
        assert (reply.status_code, list(reply.json())) == (422, ["error"])


def test_empty_and_single_record_batches_return_batches(service, score_path):
    assert list(decode_results(post_body(service, score_path, b"{}", NDJSON))[0]) == ["error"]
    assert list(decode_results(post_body(service, score_path, b"[{}]"))[0]) == ["error"]
    assert (
        decode_results(post_body(service, score_path, b"[]"))
        == decode_results(post_body(service, score_path, b"", NDJSON))
        == []
    )


def test_ingest_acknowledges_invalid_records(service, zeek_model, flows, verdicts):
    path = f"/v1/models/{zeek_model}/ingest"
    receipt = post_body(service, path, encode_lines([*flows, {}, {"_path": "dns"}]), NDJSON).json()
    assert (receipt["flows"], receipt["rejected"], receipt["skipped"]) == (400, 1, 1)
    assert 0 < receipt["alerts"] <= receipt["attacks"] == sum(verdict["attack"] for verdict in verdicts)
    for flow, verdict in zip(flows[:30], verdicts, strict=False):
        before = read_metric(service, "flowsift_flows_total")
        receipt = service.http.post(path, json=flow).json()
        assert (receipt["flows"], receipt["alerts"]) == (1, verdict["attack"])
        assert read_metric(service, "flowsift_flows_total") == before + 1
    for body in (b"{}", b'{"cut": ', b"garbage"):  # syslog-ng's batch of one
        assert post_body(service, path, body, NDJSON).json()["rejected"] == 1
    assert post_body(service, path, b"[{}, ").status_code == 422


@pytest.mark.parametrize("record_count", [1, 200])
def test_ingest_rejects_a_request_with_only_skipped_records(service, zeek_model, flows, record_count):
    path = f"/v1/models/{zeek_model}/ingest"
    reply = post_body(
        service, path, encode_lines([flow | {"_path": "conn_agg"} for flow in flows[:record_count]]), NDJSON
    )
    assert reply.status_code == 422
    assert "_path is conn_agg" in reply.json()["error"]
    reply = post_body(
        service, path, encode_lines([flow | {"_path": "conn_red"} for flow in flows[:record_count]]), NDJSON
    )
    assert reply.json()["flows"] == record_count


@pytest.mark.parametrize("record_count", [30, 200])
@pytest.mark.parametrize("key", ["history", "service"])
def test_request_without_a_used_key_is_not_scored(service, score_path, flows, key, record_count):
    records = [{name: flow[name] for name in flow if name != key} for flow in flows if key in flow]
    replies = decode_results(post_body(service, score_path, encode_lines(records[:record_count]), NDJSON))
    assert [f"--ignore {key}" in reply["error"] for reply in replies] == [True] * record_count


def test_millisecond_durations_are_handled_alike_in_small_and_large_requests(service, score_path, flows):
    records = [
        flow | {"ts": int(flow["ts"] * 1000), "duration": int(flow["duration"] * 1000) + 1}
        for flow in flows
        if flow["conn_state"] == "SF"
    ][:20]
    small, large = (
        decode_results(post_body(service, score_path, encode_lines(records * copies), NDJSON))
        for copies in (1, 20)
    )
    assert len(small) == 20 and small == large[:20]


def test_concurrent_requests_get_their_own_verdicts(service, score_path, flows, verdicts):
    records = [{} if row % 7 == 0 else flow for row, flow in enumerate(flows)]
    before = read_metric(service, "flowsift_batch_flows_sum") or 0
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda flow: service.http.post(score_path, json=flow).json(), records))
    assert all(
        result == expected if flow else "error" in result
        for flow, result, expected in zip(records, results, verdicts, strict=True)
    )
    assert read_metric(service, "flowsift_batch_flows_sum") - before == len(records)


OVER_LIMIT_BODIES = {
    "body": lambda: bytes(16 * 2**20 + 1),
    "body in chunks": lambda: iter([bytes(2**20)] * 17),
    "endless gzip": lambda: gzip.compress(bytes(2**22)) * 3000,
    "lines": lambda: b"{}\n" * 100_001,
    "many lines": lambda: b"x\n{" * 2_000_000,
    "array": lambda: b"[" + b"0," * 100_000 + b"0]",
    "objects in a record": lambda: b'{"a": [' + b"[]," * 2_000_000 + b"0]}",
    "nested array": lambda: b"[" * 5000 + b"]" * 5000,
    "nested object": lambda: b'{"a":' * 5000 + b"1" + b"}" * 5000,
    "msgpack": lambda: b"\x80" * 100_001,
    "msgpack array": lambda: msgpack.packb([0] * 100_001),
    "nested msgpack": lambda: b"\x91" * 5000,
    "Arrow rows": lambda: encode_arrow(pa.table({"a": pa.nulls(100_001)})),
    "Arrow buffers": lambda: encode_arrow(pa.table({"a": [bytes(2**26 + 1)]}), compression="zstd"),
    "Arrow dictionary": lambda: encode_arrow(
        pa.table({"a": pa.array([bytes(2**26 + 1)]).dictionary_encode()}), compression="zstd"
    ),
}


@pytest.mark.parametrize("name", OVER_LIMIT_BODIES)
def test_exceeding_a_limit_returns_413(service, score_path, flows, verdicts, name):
    reply = post_body(service, score_path, OVER_LIMIT_BODIES[name]())
    assert reply.status_code == 413, reply.text[:300]
    assert service.http.post(score_path, json=flows[0]).json() == verdicts[0]


@pytest.mark.parametrize(
    "body_name", ["array", "lines", "gzip", "Fluent Bit 2", "CSV", "Arrow", "Arrow file"]
)
@given(
    mutations=st.lists(st.tuples(st.floats(0, 1), st.binary(min_size=1, max_size=4)), min_size=1, max_size=4)
)
def test_corrupt_body_never_returns_500(service, score_path, flows, body_name, mutations):
    body = bytearray(BODIES[body_name][0](flows[:2]))
    for position, octets in mutations:
        index = int(position * len(body))
        body[index : index + len(octets)] = octets
    assert post_body(service, score_path, bytes(body), FORM).status_code in (200, 413, 422), (
        service.read_log()
    )


def test_unknown_verdict_counter_starts_at_zero(service):
    assert read_metric(service, "flowsift_verdicts_total", label="unknown") == 0
