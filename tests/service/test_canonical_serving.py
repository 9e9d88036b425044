"""A canonical model over HTTP and gRPC."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import flowsift
from flowsift.scoring.detector import PARTIAL_CONNECTION_ERROR
from tests.helpers.flow_factories import format_csv, format_json_lines, format_zeek_log, make_eve_event
from tests.helpers.one_directional_flows import list_aws_records, make_connections, to_aws_records
from tests.helpers.service_process import build_infer_request, call_grpc_infer, start_service

FLOWS = [flow for flow in make_connections() if flow["resp_pkts"]]
RECORDS = list_aws_records(FLOWS)


@pytest.fixture(scope="module")
def alert_file(tmp_path_factory):
    return tmp_path_factory.mktemp("alerts") / "alerts.jsonl"


@pytest.fixture(scope="module")
def service(canonical_model, alert_file):
    with start_service(canonical_model, stdout=alert_file, env={"FLOWSIFT_ALERT_FORMAT": "ecs"}) as running:
        yield running
        assert "Traceback" not in running.read_log(), running.read_log()


@pytest.fixture(scope="module")
def post(service, canonical_model):
    def post_body(route="score", **options):
        response = service.http.post(f"/v1/models/{canonical_model}/{route}", **options)
        assert response.status_code == 200, response.text
        return response.json()

    return post_body


@pytest.fixture(scope="module")
def expected(canonical_model):
    return flowsift.load(canonical_model).score(FLOWS)


def test_layout_is_detected_for_each_request(post, expected):
    repeated = [verdict for verdict in expected for _ in range(2)]
    assert post(json=FLOWS) == post(content=format_zeek_log(FLOWS)) == expected
    assert post(json=RECORDS) == post(content=format_csv(RECORDS, delimiter=" ")) == repeated
    assert post(json=[{"_raw": json.dumps(flow)} for flow in FLOWS]) == expected
    assert all("label" in verdict for verdict in post(json=list(map(make_eve_event, FLOWS))))
    assert list(post(json=[{"event_type": "dns", "src_ip": "10.0.0.1"}])[0]) == ["skipped"]
    assert list(post(json=[{"colour": "red"}])[0]) == ["error"]


def test_concurrent_requests_are_not_paired(post, canonical_model):
    detector, records = flowsift.load(canonical_model), RECORDS[:60]
    with ThreadPoolExecutor(8) as executor:
        verdicts = list(executor.map(lambda record: post(json=[record])[0], records))
    assert verdicts == list(map(detector.score, records))
    assert {"error": PARTIAL_CONNECTION_ERROR} in verdicts


def test_ingest_counts_a_connection_once_and_reports_partial_ones(post, expected, alert_file):
    attack_count = sum(verdict["attack"] for verdict in expected)
    receipt = post("ingest", content=format_json_lines(RECORDS))
    assert (receipt["flows"], receipt["attacks"], receipt["rejected"]) == (len(FLOWS), attack_count, 0)
    assert receipt["alerts"] == post("ingest", json=FLOWS)["alerts"] > 0
    assert post("ingest", json=[to_aws_records(flow)[0] for flow in FLOWS])["rejected"] > 0
    assert "lacks one direction" in alert_file.read_text()


def test_inference_protocol_reads_any_source(service, canonical_model, expected):
    labels = [verdict["label"] for verdict in expected]
    with grpc.insecure_channel(service.grpc) as channel:
        for records, repeat_count in [(FLOWS, 1), (RECORDS, 2), (RECORDS[:4], 2)]:
            response = call_grpc_infer(channel, build_infer_request(canonical_model, records))
            expected_labels = [label for label in labels for _ in range(repeat_count)][: len(records)]
            assert list(map(bytes.decode, response.outputs[0].contents.bytes_contents)) == expected_labels


def test_metadata_inputs_suffice_for_inference(service, canonical_model):
    flow = {"protocol": "tcp", "state": "no_reply", "dst_port": 23}
    flow |= {"src_packets": 1, "dst_packets": 0, "src_bytes": 44, "dst_bytes": 0}
    inputs = service.http.get(f"/v2/models/{canonical_model}").json()["inputs"]
    request = {"inputs": [each | {"shape": [1], "data": [flow[each["name"]]]} for each in inputs]}
    outputs = service.http.post(f"/v2/models/{canonical_model}/infer", json=request).json()["outputs"]
    assert outputs[0]["data"] == [flowsift.load(canonical_model).score(flow)["label"]]
