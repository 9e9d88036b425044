import asyncio
import time
from collections import Counter
from contextlib import ExitStack

import grpc

from loadtests.load_generator import MODEL_INFER
from loadtests.servers import find_free_ports
from service.core.admission import AdmissionController
from service.core.auth import Authenticator
from service.grpc.server import GrpcServer
from service.runtime.listeners import ListenerConfig
from service.settings import ServiceSettings

CHANNEL_COUNT, CALLS_PER_CHANNEL = 9, 480  # in total, more than gRPC queues by default


def test_calls_queued_behind_a_blocked_event_loop_are_rejected_as_retryable():
    (port,), settings = find_free_ports(1), ServiceSettings(auth="off", token=None)
    admission = AdmissionController(2**20)
    admission.create_reservation().force_reserve_bytes(2**20)

    async def send_calls(stack):
        server = GrpcServer(settings, Authenticator(settings), admission, None, None, lambda: True)
        await server.start(ListenerConfig("127.0.0.1", 0, port, None, None))
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
        ]
        calls = []
        for _ in range(CHANNEL_COUNT):  # the synchronous client blocks the server's event loop
            method = stack.enter_context(grpc.insecure_channel(f"127.0.0.1:{port}", options)).unary_unary(
                MODEL_INFER
            )
            calls += [method.future(b"") for _ in range(CALLS_PER_CHANNEL)]
        time.sleep(0.2)
        outcomes = await asyncio.to_thread(
            Counter, ((call.code(), "overloaded" in call.details()) for call in calls)
        )
        await server.stop()
        return outcomes

    with ExitStack() as stack:
        outcomes = asyncio.run(send_calls(stack))
    assert outcomes == {(grpc.StatusCode.UNAVAILABLE, True): CHANNEL_COUNT * CALLS_PER_CHANNEL}
