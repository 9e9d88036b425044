import pyarrow as pa
import pytest

from flowsift.schema.parsing import BUFFER_CHECK_MIN_CELLS, MISSING_VALUES, parse_strings, parse_text


@pytest.mark.parametrize("cell", [*sorted(MISSING_VALUES), None, " 10.0.0.12", "10.0.0.12\xa0", "10.0.0.12"])
def test_one_cell_of_a_long_identifier_column_is_parsed_as_by_itself(cell):
    cells = ["192.168.1.1"] * BUFFER_CHECK_MIN_CELLS + [cell]
    column = pa.array(["-", *cells], pa.string()).slice(1)
    assert parse_strings(column).to_pylist() == [parse_text(each) or None for each in cells]
