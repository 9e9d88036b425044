from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from flowsift.schema.records import RecordType
from tests.helpers.record_factories import assemble_rows, make_reply, make_request

COUNT = st.none() | st.integers(0, 2**40)


def make_record_lists(**field_strategies):
    """Few distinct values, so that records collide in 5-tuple and time."""
    record = st.builds(
        lambda make, **fields: make(**fields),
        st.sampled_from([make_request, make_reply]),
        start=st.sampled_from([0, 0.5, 1, 9, 70, 400, 9000]),
        duration=st.sampled_from([None, 0, 1, 60]),
        ports=st.sampled_from([(40000, 443), (123, 123)]),
        protocol=st.sampled_from(["tcp", "udp", "icmp"]),
        tcp_flags=st.none() | st.integers(0, 31),
        is_first=st.none() | st.booleans(),
        is_denied=st.none() | st.booleans(),
        sampling_rate=st.sampled_from([None, 100]),
        src_packets=COUNT,
        **field_strategies,
    )
    return st.lists(record, max_size=30)


def sum_by_sender(rows):
    totals = Counter()
    for row in rows:
        for side in ("src", "dst"):
            for unit in ("packets", "bytes"):
                totals[row[f"{side}_ip"], row["protocol"], unit] += row.get(f"{side}_{unit}") or 0
    return +totals


@given(
    make_record_lists(record_type=st.sampled_from([0, 2, 3]), dst_packets=COUNT, dst_bytes=COUNT),
    st.integers(1, 40),
)
def test_packets_and_bytes_are_conserved(records, max_buffered_rows):
    for index, record in enumerate(records):
        record["src_bytes"] = 40 + index  # no record duplicates another
        if record["record_type"] == RecordType.UNIDIRECTIONAL:
            record["dst_packets"] = record["dst_bytes"] = None
    flows = assemble_rows(records, 7, max_buffered_rows=max_buffered_rows)
    assert sum_by_sender(flows) == sum_by_sender(records)


@given(
    make_record_lists(
        record_type=st.sampled_from(RecordType),
        sensor=st.sampled_from([None, "a", "b"]),
        flow_id=st.sampled_from([None, "x", "y"]),
        input_name=st.sampled_from(["first", "second"]),
    ),
    st.data(),
)
def test_flows_do_not_depend_on_order_batching_or_spilling(records, data):
    # Near-duplicates, which tie on most sort keys.
    variants = [
        {"src_local": True},
        {"dst_local": False},
        {"time_resolution": 60},
        {"service": "dns"},
        {"icmp_type": 8},
        {"duration": None},
    ]
    records += [record | data.draw(st.sampled_from(variants)) for record in records[:5]]
    shuffled = data.draw(st.permutations(records))
    actual = assemble_rows(
        shuffled, data.draw(st.integers(1, 9)), max_buffered_rows=data.draw(st.integers(1, 9))
    )
    assert sorted(actual, key=str) == sorted(assemble_rows(records), key=str)


@given(make_record_lists())
def test_copy_of_an_input_changes_nothing(records):
    copies = [record | {"input_name": "copy"} for record in records]
    assert assemble_rows(records + copies) == assemble_rows(records)
