"""Converts input tensors to flow columns, and verdicts to output tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from flowsift.errors import FlowsiftError
from flowsift.schema.parsing import CategoricalColumn
from service.core.batcher import BatchSlice
from service.inference.bytes_tensor import pack_strings, unpack_strings

type OutputValues = np.ndarray | CategoricalColumn

NUMERIC_DTYPES = frozendict(
    {
        "BOOL": np.dtype("?"),
        **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
        **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
        **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (32, 64)},
    }
)
OUTPUT_DATATYPES = frozendict(label="BYTES", attack="BOOL", score="FP64", error="BYTES", reasons="BYTES")
DEFAULT_OUTPUTS = ("label", "attack", "score", "error")


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: Sequence[int]
    data: bytes | Sequence[Any]  # the protocol's raw encoding, or one value per flow

    def decode_values(self, row_count: int) -> np.ndarray | pa.Array | Sequence[Any]:
        data = self.data
        if self.datatype == "BYTES":
            values: Any = unpack_strings(data, row_count) if isinstance(data, bytes) else data
        elif (dtype := NUMERIC_DTYPES.get(self.datatype)) is None:
            raise self.build_error(
                f"has datatype {self.datatype[:20]!r}; expected BYTES, {', '.join(NUMERIC_DTYPES)}"
            )
        elif isinstance(data, bytes):
            values = None if len(data) % dtype.itemsize else np.frombuffer(data, dtype)
        else:
            values = data
        if values is None or len(values) != row_count:
            raise self.build_error(
                f"does not contain the {row_count} values that its shape and datatype declare"
            )
        return values

    def decode_cells(self, row_count: int) -> Sequence[Any]:
        values = self.decode_values(row_count)
        if isinstance(values, np.ndarray):
            return values.tolist()
        cells = values.to_pylist() if isinstance(values, pa.Array) else values
        return [cell.decode(errors="replace") if type(cell) is bytes else cell for cell in cells]

    def to_column(self, row_count: int, numeric: bool) -> np.ndarray | pa.Array:
        values = self.decode_values(row_count)
        if isinstance(values, np.ndarray) and self.datatype != "BOOL":
            return values if numeric else pa.array(values)
        try:
            if isinstance(values, pa.Array):
                return values if values.type == pa.string() else values.cast(pa.string())
            return pa.array(values, pa.string() if self.datatype == "BYTES" else None)
        except pa.ArrowException, OverflowError:  # mixed types or invalid UTF-8: parse each cell as text
            return pa.array([None if cell is None else str(cell) for cell in self.decode_cells(row_count)])

    def build_error(self, problem: str) -> FlowsiftError:
        return FlowsiftError(f"The input {self.name[:60]!r} {problem}.")


def count_rows(tensors: Sequence[Tensor]) -> int:
    if not tensors:
        raise FlowsiftError("There are no inputs. Send one for each field in the model's metadata.")
    row_count = tensors[0].shape[0] if tensors[0].shape else 0
    valid_shapes = ([row_count], [row_count, 1]) if row_count >= 0 else ()
    for tensor in tensors:
        if list(tensor.shape) not in valid_shapes:
            raise tensor.build_error(
                f"has shape {list(tensor.shape[:4])}; expected [N] or [N, 1], with the same N for every input"
            )
    if len({tensor.name for tensor in tensors}) < len(tensors):
        raise FlowsiftError("Two inputs have the same name.")
    return row_count


def get_output_values(batch_slice: BatchSlice, name: str) -> OutputValues:
    """Tensors have no nulls: a flow without a verdict has an empty label, a NaN score and an error."""
    verdicts, rows = batch_slice.batch.verdicts, batch_slice.rows
    labels = verdicts.label[rows]
    if name == "label":
        return CategoricalColumn([*verdicts.classes, ""], labels)  # NO_VERDICT indexes the last value
    if name == "attack":
        return labels > 0
    if name == "score":
        return verdicts.score[rows].astype("<f8", copy=False)
    text_rows = np.flatnonzero(labels >= 0 if name == "reasons" else labels < 0)
    batch_rows, flows = (text_rows + rows.start).tolist(), verdicts.flows
    if name == "reasons":
        texts = [msgspec.json.encode(reasons).decode() for reasons in verdicts.compute_reasons(batch_rows)]
    else:
        texts = [flows.errors.get(row) or f"skipped: {flows.skipped[row]}" for row in batch_rows]
    codes = np.zeros(len(labels), np.intp)
    codes[text_rows] = np.arange(1, len(texts) + 1)
    return CategoricalColumn(["", *texts], codes)


def count_values(values: OutputValues) -> int:
    return len(values if isinstance(values, np.ndarray) else values.codes)


def convert_to_list(values: OutputValues) -> list[Any]:
    return (values if isinstance(values, np.ndarray) else values.map_to_array(str, object)).tolist()


def encode_raw_tensor(values: OutputValues) -> bytes:
    return values.tobytes() if isinstance(values, np.ndarray) else pack_strings(values)
