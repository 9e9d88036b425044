"""Locust users that validate responses: locust -f loadtests/locustfile.py -H URL --model NAME

Locust exits non-zero if a request fails, a response is incorrect, or no request was sent.
"""

import json
import os
import random
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import grpc
import grpc.experimental.gevent
from locust import FastHttpUser, User, events, task
from locust.env import Environment
from locust.runners import WorkerRunner
from xopen import xopen

from flowsift.simulation.zeek_traffic import simulate_zeek_flows
from loadtests.load_generator import MODEL_INFER
from loadtests.request_builders import build_infer_request, parse_infer_outputs

grpc.experimental.gevent.init_gevent()

TOKEN = os.environ.get("FLOWSIFT_TOKEN", "").strip()
HEADERS = {"authorization": f"Bearer {TOKEN}"} if TOKEN else {}
FLOWS: list[dict[str, Any]] = []
FIRST_VERDICTS: dict[tuple[str, int], tuple[str, float]] = {}


@events.init_command_line_parser.add_listener
def add_options(parser: Any) -> None:
    parser.add_argument("--model", default="demo", help="The served model's name.")
    parser.add_argument("--flows", default="", help="JSON Lines of flows. Default: simulated Zeek records.")
    parser.add_argument("--batch", type=int, default=500, help="Flows in a shipper's or a gRPC request.")
    parser.add_argument("--grpc-port", type=int, default=0, help="Default: the port after the host's.")


@events.test_start.add_listener
def load_flow_records(environment: Any, **_: object) -> None:
    if path := environment.parsed_options.flows:
        with xopen(path, "rb", threads=0) as lines:
            FLOWS[:] = [json.loads(line) for line in lines if line.strip()]
    else:
        FLOWS[:] = simulate_zeek_flows(5000, seed=1)


@events.quitting.add_listener
def fail_if_idle(environment: Environment, **_: object) -> None:
    if not environment.stats.total.num_requests and not isinstance(environment.runner, WorkerRunner):
        environment.process_exit_code = 1


def select_random_rows(row_count: int) -> range:
    start = random.randrange(max(len(FLOWS) - row_count, 0) + 1)
    return range(start, min(start + row_count, len(FLOWS)))


def check_verdict(row: int, label: str, attack: bool, score: float, model: str) -> None:
    if not (label and attack == (label != "benign") and 0 <= score <= 1):
        raise ValueError(
            "inconsistent verdict: expected attack == (label != 'benign') and a score from 0 to 1"
        )
    if FIRST_VERDICTS.setdefault((model, row), (label, score)) != (label, score):
        raise ValueError(f"{model} returned different verdicts for one flow; expected identical ones")


class BaseHttpUser(FastHttpUser):
    abstract = True
    insecure = False

    def post(self, route: str, body: str, media_type: str, validate: Callable[[Any], None]) -> None:
        path = f"/v1/models/{self.environment.parsed_options.model}/{route}"
        headers = {**HEADERS, "Content-Type": media_type}
        with self.client.post(path, data=body, headers=headers, catch_response=True) as response:
            if response.status_code != 200:
                response.failure(f"HTTP {response.status_code}")
                return
            try:
                validate(json.loads(response.content))
            except (ValueError, KeyError, TypeError) as error:
                response.failure(f"incorrect response: {error}")


class SingleEvent(BaseHttpUser):
    """One flow per request, like Logstash's http filter."""

    @task
    def score(self) -> None:
        (row,) = select_random_rows(1)
        self.post(
            "score", json.dumps(FLOWS[row]), "application/json", lambda verdict: check_verdict(row, **verdict)
        )


class Shipper(BaseHttpUser):
    """NDJSON batches to /ingest, like syslog-ng. These raise real alerts."""

    @task
    def ingest(self) -> None:
        rows = select_random_rows(self.environment.parsed_options.batch)

        def validate(counts: dict[str, Any]) -> None:
            if counts["flows"] + counts["skipped"] != len(rows):
                raise ValueError(f"flows + skipped differs from the {len(rows)} records sent")
            if bool(counts["alerts"]) != (counts["attacks"] > counts["allowed"]):
                raise ValueError("expected alerts if and only if attacks exceed allowed")

        self.post(
            "ingest", "\n".join(json.dumps(FLOWS[row]) for row in rows), "application/x-ndjson", validate
        )


class GrpcColumns(User):
    """Named columns over the Open Inference Protocol."""

    def on_start(self) -> None:
        url = urlsplit(str(self.host))
        port = self.environment.parsed_options.grpc_port or (url.port or 3000) + 1
        target = f"{url.netloc.removesuffix(f':{url.port}')}:{port}"
        use_tls = url.scheme == "https"
        self.channel = (
            grpc.secure_channel(target, grpc.ssl_channel_credentials())
            if use_tls
            else grpc.insecure_channel(target)
        )
        self.model_infer = self.channel.unary_unary(MODEL_INFER)

    def on_stop(self) -> None:
        self.channel.close()

    @task
    def infer(self) -> None:
        options = self.environment.parsed_options
        rows = select_random_rows(options.batch)
        request = build_infer_request(options.model, [FLOWS[row] for row in rows])
        start_time, response, failure = time.perf_counter(), b"", None
        try:
            response = self.model_infer(request, metadata=tuple(HEADERS.items()), timeout=60)
        except grpc.RpcError as error:
            failure = f"gRPC {error.code().name}"
        milliseconds = 1000 * (time.perf_counter() - start_time)
        events.request.fire(
            request_type="gRPC",
            name="ModelInfer",
            response_time=milliseconds,
            response_length=len(response),
            exception=failure or self.find_response_error(response, rows),
        )

    def find_response_error(self, response: bytes, rows: range) -> str | None:
        try:
            outputs = parse_infer_outputs(response)
            verdicts = zip(rows, outputs["label"], outputs["attack"], outputs["score"], strict=True)
            for row, label, attack, score in verdicts:
                check_verdict(row, label, attack, score, outputs["model"])
        except (ValueError, KeyError) as error:
            return f"incorrect response: {error}"
        return None
