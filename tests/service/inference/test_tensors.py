import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flowsift.schema.parsing import CategoricalColumn
from service.inference.bytes_tensor import unpack_strings
from service.inference.tensors import Tensor, encode_raw_tensor


@given(st.lists(st.text()))
def test_raw_strings_round_trip(texts):
    tensor = Tensor(
        "text", "BYTES", [len(texts)], encode_raw_tensor(CategoricalColumn(texts, np.arange(len(texts))))
    )
    assert tensor.decode_cells(len(texts)) == tensor.to_column(len(texts), numeric=False).to_pylist() == texts


@given(st.lists(st.sampled_from([0, 0, 0, 1, 2, 255]), max_size=14).map(bytes), st.integers(0, 3))
def test_raw_strings_are_decoded_exactly_or_rejected(raw, count):
    if (strings := unpack_strings(raw, count)) is not None:
        assert (
            b"".join(len(each).to_bytes(4, "little") + each for each in strings.cast("binary").to_pylist())
            == raw
        )
        assert len(Tensor("text", "BYTES", [count], raw).to_column(count, numeric=False).to_pylist()) == count
