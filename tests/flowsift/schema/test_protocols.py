import pyarrow as pa
import pytest

from flowsift.schema.network import Connection
from flowsift.schema.protocols import get_protocol_names, normalize_protocol


@pytest.mark.parametrize(
    ("protocol", "expected"), [("TCP", "tcp"), ("47", "gre"), ("253", "253"), ("0", "0"), ("65535", "")]
)
def test_protocol_is_normalized(protocol, expected):
    assert normalize_protocol(protocol) == expected


def test_names_match_across_canonical_flows_connection_tables_and_alerts():
    numbers = range(1, 256)
    for number, name in zip(numbers, get_protocol_names(pa.array(numbers)).to_pylist(), strict=True):
        assert normalize_protocol(str(number)) == name
        assert Connection(None, None, name).protocol_number == number
        assert Connection(None, None, str(number)).protocol_name == (None if name.isdigit() else name)
