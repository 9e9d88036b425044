import base64
import json
import math
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest

from service.grpc import inference_pb2 as messages
from tests.helpers.environment import find_executable
from tests.helpers.service_process import TOKEN, build_infer_request, call_grpc_infer

Code = grpc.StatusCode


def run_grpcurl(service, *arguments, data=None, token=TOKEN):
    options = ["-plaintext", *(["-H", f"authorization: Bearer {token}"] if token else [])]
    command = [
        find_executable("grpcurl"),
        *options,
        *(["-d", json.dumps(data)] if data else []),
        service.grpc,
        *arguments,
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def decode_outputs(reply):
    return {output.name: list(output.contents.ListFields()[0][1]) for output in reply.outputs}


def get_error_code(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, **options)
    return raised.value.code()


@pytest.fixture(scope="module")
def channel(service):
    with grpc.insecure_channel(service.grpc) as opened:
        yield opened


def test_tritonclient_over_grpc_and_http(service, zeek_model, flows, verdicts):
    script = Path(__file__).with_name("triton_client.py")
    command = [sys.executable, script, service.grpc, f"127.0.0.1:{service.port}", zeek_model, TOKEN]
    results = json.loads(subprocess.check_output(command, input=json.dumps(flows).encode()))
    expected = [[verdict["label"], verdict["attack"], verdict["score"]] for verdict in verdicts]
    assert results == {f"{name} {count}": expected[:count] for name in ("grpc", "http") for count in (1, 400)}


def test_grpcurl_by_reflection(service, zeek_model, flows, verdicts):
    assert "inference.GRPCInferenceService" in run_grpcurl(service, "list").stdout
    assert '"SERVING"' in run_grpcurl(service, "grpc.health.v1.Health/Check").stdout
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "contents": {"bytes_contents": [text]}}
        for name, value in flows[0].items()
        for text in [base64.b64encode(str(value).encode()).decode()]
    ]
    request = {"model_name": zeek_model, "id": "7", "inputs": inputs, "outputs": [{"name": "label"}]}
    reply = json.loads(run_grpcurl(service, "inference.GRPCInferenceService/ModelInfer", data=request).stdout)
    (label,) = reply["outputs"][0]["contents"]["bytes_contents"]
    assert (reply["id"], base64.b64decode(label).decode()) == ("7", verdicts[0]["label"])


def test_only_probes_are_unauthenticated(service, channel, zeek_model, flows):
    assert "Unauthenticated" in run_grpcurl(service, "list", token=None).stderr
    for token in (None, TOKEN + "x"):
        assert (
            get_error_code(call_grpc_infer, channel, build_infer_request(zeek_model, flows), token)
            == Code.UNAUTHENTICATED
        )
    for method in ("ModelMetadata", "ModelReady", "ServerMetadata"):
        assert (
            get_error_code(channel.unary_unary(f"/inference.GRPCInferenceService/{method}"), b"")
            == Code.UNAUTHENTICATED
        )
    serving = b"\x08\x01"
    assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == serving


@pytest.mark.parametrize("count", [3, 400])
@pytest.mark.parametrize("output_names", [[], ["label", "attack", "score", "error", "reasons"]])
def test_invalid_row_does_not_affect_other_rows(channel, zeek_model, flows, verdicts, count, output_names):
    records = [flows[0], {**flows[1], "orig_pkts": math.nan}, *flows[2:count]]
    request = build_infer_request(zeek_model, records)
    request.outputs.extend(
        messages.ModelInferRequest.InferRequestedOutputTensor(name=name) for name in output_names
    )
    outputs = decode_outputs(call_grpc_infer(channel, request))
    assert (
        outputs["label"].pop(1) == b""
        and math.isnan(outputs["score"].pop(1))
        and b"orig_pkts" in outputs["error"].pop(1)
    )
    assert outputs["score"] == [verdict["score"] for verdict in [verdicts[0], *verdicts[2:count]]]
    assert not any(outputs["error"])
    if output_names:
        assert outputs["reasons"][1] == b"" and isinstance(json.loads(outputs["reasons"][0]), list)


def test_concurrent_calls_get_their_own_verdicts(channel, zeek_model, flows, verdicts):
    requests = [build_infer_request(zeek_model, [flow]) for flow in flows]
    calls = [call_grpc_infer(channel, request, wait=False) for request in requests]
    assert [decode_outputs(call.result())["score"][0] for call in calls] == [
        verdict["score"] for verdict in verdicts
    ]


@pytest.mark.parametrize("connections", [1, 8])
def test_burst_of_calls_succeeds_or_gets_a_retryable_code(service, zeek_model, flows, connections):
    request, channel_options = (
        build_infer_request(zeek_model, flows[:1]),
        [("grpc.use_local_subchannel_pool", 1)],
    )
    with ExitStack() as stack:
        channels = [
            stack.enter_context(grpc.insecure_channel(service.grpc, channel_options))
            for _ in range(connections)
        ]
        calls = [call_grpc_infer(channels[n % connections], request, wait=False) for n in range(6000)]
        assert {Code.OK} <= {call.code() for call in calls} <= {Code.OK, Code.UNAVAILABLE}


@pytest.mark.parametrize("count", [1, 400])
def test_invalid_requests_get_the_expected_status_codes(channel, zeek_model, flows, count):
    def get_code_after_mutation(mutate):
        request = build_infer_request(zeek_model, flows[:count])
        mutate(request)
        return get_error_code(call_grpc_infer, channel, request)

    assert get_code_after_mutation(lambda request: setattr(request, "model_version", "1")) == Code.NOT_FOUND
    assert (
        get_code_after_mutation(lambda request: request.raw_input_contents.append(bytes(2**24)))
        == Code.RESOURCE_EXHAUSTED
    )
    for mutate in [
        lambda request: request.ClearField("inputs"),
        lambda request: request.inputs.pop(),
        lambda request: request.inputs.append(request.inputs[0]),
        lambda request: request.inputs[-1].shape.append(2),
        lambda request: request.inputs[-1].contents.fp64_contents.append(2),
        lambda request: setattr(request.inputs[-1], "datatype", "FP8"),
        lambda request: request.outputs.add(name="other"),
        lambda request: request.raw_input_contents.append(b"1"),
        lambda request: request.raw_input_contents.extend([b"\xff" * 7] * len(request.inputs)),
    ]:
        assert get_code_after_mutation(mutate) == Code.INVALID_ARGUMENT


def test_row_limit_returns_resource_exhausted(channel, zeek_model):
    request = messages.ModelInferRequest(model_name=zeek_model)
    request.inputs.add(name="proto", datatype="BYTES", shape=[100_001])
    assert get_error_code(call_grpc_infer, channel, request) == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("count", [3, 400])
def test_rest_with_json_columns(service, zeek_model, flows, verdicts, count):
    records = [{**flows[0], "orig_pkts": "many"}, *flows[1:count]]
    inputs = [
        {
            "name": name,
            "datatype": datatype,
            "shape": [count, 1],
            "data": [[flow.get(name)] for flow in records],
        }
        for name, value in {"service": "", **flows[0]}.items()
        for datatype in ["BYTES" if isinstance(value, str) else "FP64"]
    ]
    reply = service.http.post(f"/v2/models/{zeek_model}/infer", json={"inputs": inputs}).json()
    outputs = {output["name"]: output["data"] for output in reply["outputs"]}
    assert outputs["score"] == [None, *(verdict["score"] for verdict in verdicts[1:count])]
    assert "many" in outputs["error"][0]
    assert service.http.post(f"/v2/models/{zeek_model}/infer", json={"inputs": inputs[:3]}).status_code == 400


@pytest.mark.parametrize("flow_count", [3, 400])
def test_attack_output_alone_never_reports_an_invalid_flow_as_benign(
    channel, zeek_model, flows, verdicts, flow_count
):
    request = build_infer_request(zeek_model, flows[:flow_count])
    request.outputs.add(name="attack")
    assert decode_outputs(call_grpc_infer(channel, request))["attack"] == [
        each["attack"] for each in verdicts[:flow_count]
    ]
    request = build_infer_request(
        zeek_model, [flows[0], {**flows[1], "orig_pkts": math.nan}, *flows[2:flow_count]]
    )
    request.outputs.add(name="attack")
    with pytest.raises(grpc.RpcError, match=r"index 1 has no verdict.*orig_pkts") as caught:
        call_grpc_infer(channel, request)
    assert caught.value.code() == Code.INVALID_ARGUMENT
