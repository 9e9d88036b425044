"""The transport-independent operations of the Open Inference Protocol."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.metadata import version

import msgspec

from flowsift.errors import FlowsiftError
from flowsift.readers.arrow import match_columns, read_columns
from flowsift.readers.limits import check_record_count
from flowsift.schema.layout import Layout
from flowsift.scoring.detector import Detector
from service.core.batcher import BatchSlice, ScoredBatch
from service.core.executor import ExecutorPool
from service.core.model_registry import ModelRegistry
from service.core.model_tags import split_tag
from service.core.scorer import Scorer, is_small_request
from service.inference.tensors import (
    DEFAULT_OUTPUTS,
    OUTPUT_DATATYPES,
    OutputValues,
    Tensor,
    convert_to_list,
    count_rows,
    get_output_values,
)

_MAX_CACHED_NAME_CHARACTERS = 8192  # bounds the memory of the cache, whose keys come from clients


class ServerMetadata(msgspec.Struct):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(msgspec.Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def build_server_metadata() -> ServerMetadata:
    return ServerMetadata("flowsift", version("flowsift"), extensions=[])


class InferenceService:
    def __init__(
        self, model_registry: ModelRegistry, scorer: Scorer, executors: ExecutorPool, max_records: int
    ) -> None:
        self._model_registry = model_registry
        self._scorer = scorer
        self._executors = executors
        self._max_records = max_records

    def build_model_metadata(self, detector: Detector) -> ModelMetadata:
        model_name, _ = split_tag(detector.tag)
        served_tags = map(split_tag, self._model_registry.list_tags())
        return ModelMetadata(
            model_name,
            versions=[model_version for name, model_version in served_tags if name == model_name],
            platform="flowsift",
            inputs=[
                TensorMetadata(field.name, "BYTES" if field.text or field.time else "FP64", [-1])
                for field in detector.layout.fields
            ],
            outputs=[TensorMetadata(name, datatype, [-1]) for name, datatype in OUTPUT_DATATYPES.items()],
        )

    async def run_inference[T](
        self,
        detector: Detector,
        tensors: Sequence[Tensor],
        requested_outputs: Sequence[str],
        size_bytes: int,
        encode_outputs: Callable[[dict[str, OutputValues]], T],
    ) -> T:
        """Score `tensors`, and call `encode_outputs` on the thread that scored them."""
        output_names = list(dict.fromkeys(requested_outputs or DEFAULT_OUTPUTS))
        for name in output_names:
            if name not in OUTPUT_DATATYPES:
                raise FlowsiftError(f"Unknown output {name[:60]!r}; expected {', '.join(OUTPUT_DATATYPES)}.")
        row_count = count_rows(tensors)
        check_record_count(row_count, self._max_records)
        # Columns are matched first, so that wrong columns fail the whole request at every size.
        input_names = tuple(tensor.name for tensor in tensors)
        reader = detector.reader.select_table_reader(input_names)
        layout = reader.layout
        field_indices = _match_fields(layout, input_names)
        inputs = {name: tensors[index] for name, index in field_indices}

        def score_and_encode() -> T:
            columns = {
                name: tensor.to_column(row_count, not layout.column_index.fields_by_name[name].text)
                for name, tensor in inputs.items()
            }
            flows = detector.reader.convert_source(read_columns(columns, row_count, layout))
            verdicts = self._scorer.score_batch(detector, flows)
            return encode_outputs(
                _collect_outputs(BatchSlice(ScoredBatch(verdicts), slice(0, row_count)), output_names)
            )

        if is_small_request(size_bytes, row_count) and "reasons" not in output_names:
            # Only the table reader can decide whether the rows need an optional column that they omit.
            omits_column = any(rule.possible and rule.name not in inputs for rule in layout.rules.presence)
            if not omits_column:
                cells = [tensor.decode_cells(row_count) for tensor in inputs.values()]
                records = [dict(zip(inputs, row, strict=True)) for row in zip(*cells, strict=True)]
                if batch_slice := await self._scorer.batcher.submit_records(detector, reader, records):
                    return encode_outputs(_collect_outputs(batch_slice, output_names))
        return await self._executors.run_job(score_and_encode, size_bytes, row_count)


def _collect_outputs(batch_slice: BatchSlice, output_names: list[str]) -> dict[str, OutputValues]:
    outputs = {name: get_output_values(batch_slice, name) for name in output_names}
    # `attack` is false for a flow without a verdict, and only these outputs distinguish that from benign.
    if outputs.keys().isdisjoint(("label", "score", "error")):
        for index, error in enumerate(convert_to_list(get_output_values(batch_slice, "error"))):
            if error:
                raise FlowsiftError(
                    f"The flow at index {index} has no verdict: {error}. "
                    "Request the output `error` to get the verdicts of the other flows."
                )
    return outputs


def _match_fields(layout: Layout, names: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    """Return the name of each field that `names` contains, and its index in `names`."""
    if sum(map(len, names)) < _MAX_CACHED_NAME_CHARACTERS:
        return _match_fields_cached(layout, names)
    return _match_fields_cached.__wrapped__(layout, names)


@lru_cache(maxsize=32)
def _match_fields_cached(layout: Layout, names: tuple[str, ...]) -> tuple[tuple[str, int], ...]:
    return tuple(match_columns(layout, names).items())
