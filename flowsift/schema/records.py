"""A sensor's record: a canonical flow's fields, plus what is needed to assemble records into flows."""

from enum import IntEnum

import pyarrow as pa

from flowsift.schema.canonical import FLOW_SCHEMA

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
MAX_DURATION_SECONDS = 10 * 365 * 86_400  # a longer duration is an exporter's error, and is treated as null


class RecordType(IntEnum):
    CONNECTION = 0  # a whole connection; src opened it
    SNAPSHOT = 1  # the cumulative counts so far of the open connection `flow_id`; src opened it
    INCREMENT = 2  # both directions' counts since the previous record; src opened the connection
    UNIDIRECTIONAL = 3  # what src sent since the previous record; either side may have opened the connection


# A record batch may omit any column, which is then null.
RECORD_SCHEMA = pa.schema(
    [
        *FLOW_SCHEMA,
        ("record_type", pa.int8()),  # a RecordType; null means CONNECTION
        ("tcp_flags", pa.uint8()),  # the union over the record's packets
        ("icmp_type", pa.uint8()),
        ("is_denied", pa.bool_()),  # whether a firewall dropped the packets
        ("is_first", pa.bool_()),  # whether the sensor states that the connection begins with this record
        ("observation_point", pa.string()),  # the interface or end, within `sensor`, that counted the packets
        ("time_resolution", pa.int32()),  # seconds by which the record's times may differ from its packets'
        ("receive_time", pa.timestamp("us", "UTC")),  # the collector's clock, for exporters without one
        ("input_name", pa.string()),  # the file that held the record
    ]
)


def conform_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Select and cast the columns of `schema`, with nulls for those that `batch` omits."""
    if batch.schema == schema:
        return batch
    present = dict(zip(batch.schema.names, batch.columns, strict=True))
    null_columns: dict[pa.DataType, pa.Array] = {}  # shared between the fields of one type
    columns = []
    for field in schema:
        column, data_type = present.get(field.name), field.type
        if column is None and (column := null_columns.get(data_type)) is None:
            column = null_columns[data_type] = pa.nulls(len(batch), data_type)
        columns.append(column if column.type == data_type else column.cast(data_type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
