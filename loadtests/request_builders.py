"""Build each server's request format for the same flows, with a response validator."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from loadtests.load_generator import RequestSpec
from loadtests.servers import MODEL_NAME
from service.grpc import inference_pb2 as messages

TOLERANCE = 1e-4
MIN_AGREEMENT, MIN_AGREEMENT_ROWS = 0.8, 100  # on whether a flow is an attack, for an inexact engine


@dataclass
class FlowSample:
    """Flow records, their encoded `matrix`, and their expected labels and scores."""

    records: list[dict[str, Any]]
    matrix: np.ndarray
    labels: list[str]
    scores: np.ndarray
    model: str = MODEL_NAME
    is_exact: bool = True  # false for an engine that fits forests of its own

    def split(self, size: int, count: int) -> list[FlowSample]:
        parts = (slice(start, start + size) for start in range(0, size * count, size))
        return [
            replace(
                self,
                records=self.records[part],
                matrix=self.matrix[part],
                labels=self.labels[part],
                scores=self.scores[part],
            )
            for part in parts
        ]

    def matches_scores(self, scores: Any) -> bool:
        if len(scores) != len(self.scores):
            return False
        if self.is_exact:
            return bool(np.abs(scores - self.scores).max() <= TOLERANCE)
        agreement = np.mean((np.asarray(scores) >= 0.5) == (self.scores >= 0.5))
        return len(scores) < MIN_AGREEMENT_ROWS or bool(agreement >= MIN_AGREEMENT)

    def matches_verdicts(self, labels: list[str], scores: Any) -> bool:
        return (labels == self.labels or not self.is_exact) and self.matches_scores(scores)

    def matches_json_response(self, body: bytes) -> bool:
        verdicts = msgspec.json.decode(body)
        verdicts = verdicts if isinstance(verdicts, list) else [verdicts]
        return self.matches_verdicts(
            [verdict["label"] for verdict in verdicts], [verdict["score"] for verdict in verdicts]
        )


def build_json_request(sample: FlowSample) -> RequestSpec:
    body = msgspec.json.encode(sample.records if len(sample.records) > 1 else sample.records[0])
    return RequestSpec(
        f"/v1/models/{sample.model}/score", body, len(sample.records), sample.matches_json_response
    )


def build_arrow_request(sample: FlowSample) -> RequestSpec:
    def is_correct(body: bytes) -> bool:
        verdicts = pa.ipc.open_stream(body).read_all()
        return sample.matches_verdicts(verdicts["label"].to_pylist(), verdicts["score"].to_numpy())

    table, sink = pa.Table.from_struct_array(pa.array(sample.records)), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    body, media_type = sink.getvalue().to_pybytes(), "application/vnd.apache.arrow.stream"
    return RequestSpec(f"/v1/models/{sample.model}/score", body, len(table), is_correct, media_type)


def convert_records_to_columns(records: Sequence[dict[str, Any]]) -> Iterator[tuple[str, str, Any]]:
    """Yield each field's name, datatype and values. Absent values are empty or NaN."""
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if all(isinstance(value, int | float | None) for value in values):
            yield name, "FP64", np.array(values, float)
        else:
            yield name, "BYTES", [b"" if value is None else str(value).encode() for value in values]


def build_infer_request(model: str, records: Sequence[dict[str, Any]]) -> bytes:
    """Serialise one raw tensor per field, as tritonclient does."""
    request = messages.ModelInferRequest(model_name=model)
    for name, datatype, values in convert_records_to_columns(records):
        if datatype == "FP64":
            raw = values.tobytes()
        else:
            raw = b"".join(struct.pack("<I", len(text)) + text for text in values)
        request.inputs.add(name=name, datatype=datatype, shape=[len(records)])
        request.raw_input_contents.append(raw)
    return request.SerializeToString()


def parse_infer_outputs(body: bytes) -> dict[str, Any]:
    """Return the output tensors by name, and the model's tag under `model`."""
    response = messages.ModelInferResponse.FromString(body)
    outputs: dict[str, Any] = {"model": f"{response.model_name}:{response.model_version}"}
    for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
        dtype = {"FP64": np.float64, "INT64": np.int64, "BOOL": bool}.get(output.datatype)
        outputs[output.name] = np.frombuffer(raw, dtype) if dtype else _decode_bytes_tensor(raw)
    return outputs


def _decode_bytes_tensor(raw: bytes) -> list[str]:
    texts, end = [], 0
    while end < len(raw):
        start = end + 4
        end = start + int.from_bytes(raw[end:start], "little")
        texts.append(raw[start:end].decode())
    return texts


def build_grpc_request(sample: FlowSample) -> RequestSpec:
    def is_correct(body: bytes) -> bool:
        outputs = parse_infer_outputs(body)
        return sample.matches_verdicts(outputs["label"], outputs["score"])

    return RequestSpec(
        None, build_infer_request(sample.model, sample.records), len(sample.records), is_correct
    )


def build_bentoml_request(sample: FlowSample) -> RequestSpec:
    body = msgspec.json.encode({"records": sample.records})
    return RequestSpec(f"/{sample.model}", body, len(sample.records), sample.matches_json_response)


def build_mlserver_rest_request(sample: FlowSample) -> RequestSpec:
    def is_correct(body: bytes) -> bool:
        return sample.matches_scores(msgspec.json.decode(body)["outputs"][1]["data"])

    # Use float32's shortest decimal representation to minimise the body size.
    data = sample.matrix.ravel().astype(str).astype(float).tolist()
    tensor = {"name": "X", "datatype": "FP32", "shape": sample.matrix.shape, "data": data}
    body = msgspec.json.encode({"id": "1", "inputs": [tensor]})
    return RequestSpec(f"/v2/models/{sample.model}/infer", body, len(sample.records), is_correct)


def build_mlserver_grpc_request(sample: FlowSample) -> RequestSpec:
    def is_correct(body: bytes) -> bool:
        return sample.matches_scores(parse_infer_outputs(body)["score"])

    request = messages.ModelInferRequest(
        model_name=sample.model, id="1", raw_input_contents=[sample.matrix.tobytes()]
    )
    request.inputs.add(name="X", datatype="FP32", shape=sample.matrix.shape)
    return RequestSpec(None, request.SerializeToString(), len(sample.records), is_correct)
