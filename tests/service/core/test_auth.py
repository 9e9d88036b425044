import grpc

from tests.helpers.service_process import TOKEN, build_infer_request, call_grpc_infer, start_service


def test_current_and_previous_token_are_accepted_over_http_and_grpc(zeek_model, flows, score_path):
    request = build_infer_request(zeek_model, flows[:1])
    with (
        start_service(zeek_model, env={"FLOWSIFT_PREVIOUS_TOKEN": "previous"}) as service,
        grpc.insecure_channel(service.grpc) as channel,
    ):
        for token, expected_status in [(TOKEN, 200), ("previous", 200), ("other", 401)]:
            reply = service.http.post(score_path, json=flows[0], headers={"Authorization": f"Bearer {token}"})
            assert reply.status_code == expected_status
            code = call_grpc_infer(channel, request, token, wait=False).code()
            assert code == (grpc.StatusCode.OK if expected_status == 200 else grpc.StatusCode.UNAUTHENTICATED)
