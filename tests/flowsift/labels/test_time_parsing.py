import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowsift.labels.time_parsing import parse_end_time, parse_start_time
from flowsift.simulation.zeek_traffic import START_EPOCH_SECONDS


@given(st.text("0123456789-/.:+ TZUCe", max_size=22) | st.datetimes().map(str) | st.floats().map(str))
def test_any_time_ends_after_its_start_or_is_rejected(cell):
    try:
        start = parse_start_time(cell)
    except ValueError as error:
        assert "not an unambiguous time" in str(error)
    else:
        assert start < parse_end_time(cell) <= start + 86_400


@pytest.mark.parametrize(
    "cell",
    [
        "2023-11-14 22:13:20",
        "2023-11-14T23:13:20+01:00",
        "2023-11-14 22:13:20 UTC",
        "1700000000",
        "1700000000000",
        "14/11/2023 22:13:20",
        "11/14/2023 10:13:20 PM",
        "14.11.2023 22:13:20",
        "14 Nov 2023 22:13:20",
    ],
)
def test_unambiguous_timestamps_parse(cell):
    assert (parse_start_time(cell), parse_end_time(cell)) == (START_EPOCH_SECONDS, START_EPOCH_SECONDS + 1)


@pytest.mark.parametrize("cell", ["01/02/2024 10:00", "45244.5", "yesterday", "-"])
def test_invalid_or_ambiguous_times_are_rejected(cell):
    with pytest.raises(ValueError, match="not an unambiguous time"):
        parse_start_time(cell)


def test_date_only_end_includes_its_day():
    assert parse_end_time("2023-11-14") == parse_start_time("2023-11-15")


@pytest.mark.parametrize(
    ("cell", "duration"),
    [("20231114", 86_400), ("14/11/2023", 86_400), ("2023-11-14 00:00", 60), ("1699920000", 1)],
)
def test_end_time_includes_its_smallest_unit(cell, duration):
    assert (parse_start_time(cell), parse_end_time(cell)) == (1699920000, 1699920000 + duration)
