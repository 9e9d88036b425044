"""Converts between the protocol's protobuf messages and tensors."""

from typing import Any

from flowsift.errors import FlowsiftError
from service.core.model_tags import split_tag
from service.grpc.inference_pb2 import InferTensorContents, ModelInferRequest, ModelInferResponse
from service.inference.tensors import (
    OUTPUT_DATATYPES,
    OutputValues,
    Tensor,
    convert_to_list,
    count_values,
    encode_raw_tensor,
)


def decode_input_tensors(request: ModelInferRequest) -> list[Tensor]:
    raw_contents = request.raw_input_contents
    if raw_contents and len(raw_contents) != len(request.inputs):
        raise FlowsiftError(
            f"raw_input_contents has {len(raw_contents)} entries; "
            f"expected none, or one for each of the {len(request.inputs)} inputs."
        )
    return [
        Tensor(tensor.name, tensor.datatype, tensor.shape[:], data)
        for tensor, data in zip(
            request.inputs, raw_contents or map(_list_contents, request.inputs), strict=True
        )
    ]


def encode_infer_response(request: ModelInferRequest, tag: str, outputs: dict[str, OutputValues]) -> bytes:
    """The response uses raw contents if `request` does."""
    model_name, model_version = split_tag(tag)
    response = ModelInferResponse(model_name=model_name, model_version=model_version, id=request.id)
    is_raw = bool(request.raw_input_contents)
    for name, values in outputs.items():
        output = response.outputs.add(
            name=name, datatype=OUTPUT_DATATYPES[name], shape=[count_values(values)]
        )
        if is_raw:
            response.raw_output_contents.append(encode_raw_tensor(values))
        else:
            _fill_contents(output.contents, OUTPUT_DATATYPES[name], convert_to_list(values))
    return response.SerializeToString()


def _list_contents(tensor: ModelInferRequest.InferInputTensor) -> list[Any]:
    return [value for _, values in tensor.contents.ListFields() for value in values]


def _fill_contents(contents: InferTensorContents, datatype: str, values: list[Any]) -> None:
    if datatype == "BYTES":
        contents.bytes_contents.extend(text.encode(errors="replace") for text in values)
    else:
        (contents.bool_contents if datatype == "BOOL" else contents.fp64_contents).extend(values)
