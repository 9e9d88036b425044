"""The /v2 routes: the Open Inference Protocol over HTTP."""

from typing import Any

import msgspec

from flowsift.errors import FlowsiftError, LimitExceededError
from flowsift.readers.json_decoding import NESTING_LIMIT_FAILURE
from flowsift.readers.limits import exceeds_nesting_depth
from flowsift.scoring.detector import Detector
from service.core.admission import SMALL_REQUEST_BYTES
from service.core.executor import ExecutorPool
from service.core.model_tags import split_tag
from service.http.body_reader import BodyReader
from service.http.request_response import Request, Response, build_json_response
from service.http.schemas import InferenceRequest, InferenceResponse, ModelReadiness, OutputTensor
from service.inference.protocol import InferenceService, build_server_metadata
from service.inference.tensors import OUTPUT_DATATYPES, OutputValues, Tensor, convert_to_list, count_values

_REQUEST_DECODER = msgspec.json.Decoder(InferenceRequest)


class V2Routes:
    def __init__(self, inference: InferenceService, body_reader: BodyReader, executors: ExecutorPool) -> None:
        self._inference = inference
        self._body_reader = body_reader
        self._executors = executors

    async def handle_server_metadata(self, request: Request) -> Response:
        return build_json_response(build_server_metadata())

    async def handle_model_metadata(self, request: Request, detector: Detector) -> Response:
        return build_json_response(self._inference.build_model_metadata(detector))

    async def handle_model_ready(self, request: Request, detector: Detector) -> Response:
        name, _ = split_tag(detector.tag)
        return build_json_response(ModelReadiness(name, ready=True))

    async def handle_infer(self, request: Request, detector: Detector) -> Response:
        body = await self._body_reader.read_body(request)
        json_length = request.headers.get(b"inference-header-content-length", b"%d" % len(body))
        if len(body) <= SMALL_REQUEST_BYTES:
            parsed, tensors = _parse_request(body, json_length)
        else:
            parsed, tensors = await self._executors.run_job(
                lambda: _parse_request(body, json_length), len(body)
            )

        def encode_outputs(outputs: dict[str, OutputValues]) -> Response:
            output_tensors = [
                OutputTensor(name, OUTPUT_DATATYPES[name], [count_values(values)], convert_to_list(values))
                for name, values in outputs.items()
            ]
            return build_json_response(
                InferenceResponse(*split_tag(detector.tag), parsed.id or "", output_tensors)
            )

        output_names = [output.name for output in parsed.outputs or ()]
        return await self._inference.run_inference(detector, tensors, output_names, len(body), encode_outputs)


def _parse_request(body: bytes, json_length: bytes) -> tuple[InferenceRequest, list[Tensor]]:
    """Parse the JSON and the binary tensors that Triton's clients append to it by default."""
    try:
        offset = int(json_length)
        if exceeds_nesting_depth(body[:offset]):
            raise LimitExceededError(NESTING_LIMIT_FAILURE.reason)
        parsed = _REQUEST_DECODER.decode(body[:offset])
    except ValueError as error:
        raise FlowsiftError(f"The body is not a valid inference request: {str(error)[:200]}") from None
    tensors = []
    for tensor in parsed.inputs:
        data: bytes | list[Any]
        if tensor.parameters and (size_bytes := tensor.parameters.binary_data_size) is not None:
            data, offset = body[offset : offset + size_bytes], offset + max(size_bytes, 0)
        else:
            data = [cell[0] if type(cell) is tuple else cell for cell in tensor.data]
        tensors.append(Tensor(tensor.name, tensor.datatype, tensor.shape, data))
    return parsed, tensors
