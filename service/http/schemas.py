"""JSON bodies that only the HTTP transport uses. Their docstrings appear in the OpenAPI document."""

from typing import Annotated

import msgspec

from service.inference.tensors import NUMERIC_DTYPES, OUTPUT_DATATYPES

Cell = str | int | float | bool | None
# `extra_json_schema` only documents the values. service.inference validates them, for gRPC too.
Datatype = Annotated[str, msgspec.Meta(extra_json_schema={"enum": ["BYTES", *NUMERIC_DTYPES]})]
OutputName = Annotated[str, msgspec.Meta(extra_json_schema={"enum": list(OUTPUT_DATATYPES)})]


class Error(msgspec.Struct):
    """The cause of a failed request, or of a record without a verdict."""

    error: str


class Skipped(msgspec.Struct):
    """The record is an event other than a flow."""

    skipped: str


class ServedModel(msgspec.Struct):
    model: str
    layout: str
    classes: list[str]


class ModelReadiness(msgspec.Struct):
    name: str
    ready: bool


class TensorParameters(msgspec.Struct):
    binary_data_size: int | None = None


class InputTensor(msgspec.Struct):
    name: str
    datatype: Datatype
    shape: list[int]
    data: list[Cell | tuple[Cell]] = []
    parameters: TensorParameters | None = None


class RequestedOutput(msgspec.Struct):
    name: OutputName


class InferenceRequest(msgspec.Struct):
    inputs: list[InputTensor]
    id: str | None = None
    outputs: list[RequestedOutput] | None = None


class OutputTensor(msgspec.Struct):
    name: OutputName
    datatype: Datatype
    shape: list[int]
    data: list[Cell]


class InferenceResponse(msgspec.Struct):
    model_name: str
    model_version: str
    id: str
    outputs: list[OutputTensor]
