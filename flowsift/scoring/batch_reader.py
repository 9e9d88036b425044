"""Read in-memory input into flow batches of one layout."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa

from flowsift.errors import FlowsiftError
from flowsift.readers.arrow import read_table
from flowsift.readers.csv_parser import read_csv
from flowsift.readers.records import RecordReader
from flowsift.schema.absent_fields import reject_absent_keys
from flowsift.schema.batch import FlowBatch
from flowsift.schema.layout import Layout


class ArrowStream(Protocol):
    """An Arrow table or a data frame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class BatchReader:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._record_reader = RecordReader(layout)

    def select_table_reader(self, columns: tuple[str, ...]) -> BatchReader:
        """Return the reader for a table of `columns`. Pass its result to this one's `convert_source`."""
        return self

    def select_record_reader(self, records: Sequence[Any]) -> BatchReader:
        """As `select_table_reader`. Requests that get the same reader may be read as one batch."""
        return self

    def needs_pairing(self, flows: FlowBatch) -> bool:
        """Whether `convert_source` would combine rows of `flows`, which must then be of one request."""
        return False

    def convert_source(self, flows: FlowBatch) -> FlowBatch:
        return flows

    def read_object(self, flows: Any) -> FlowBatch:
        """Read an Arrow table, a data frame or an iterable of records."""
        if hasattr(flows, "__arrow_c_stream__"):
            try:
                table = pa.table(flows)
            except pa.ArrowException, ValueError:  # pandas allows a column of mixed types; Arrow does not
                return self.read_records(flows.to_dict("records"))
            return self.read_table(table)
        if isinstance(flows, str | bytes) or not isinstance(flows, Iterable):
            raise FlowsiftError(
                f"flows has type {type(flows).__name__}; "
                "expected a table, a data frame, a record or a list of records"
            )
        return self.read_records(list(flows))

    def unwrap_records(self, records: Sequence[Any], max_records: int | None = None) -> Sequence[Any]:
        """Replace each envelope by the flow records that it contains."""
        return self._record_reader.unwrapper.unwrap_records(records, max_records).records

    def read_records(
        self, records: Sequence[Any], single_source: bool = True, max_records: int | None = None
    ) -> FlowBatch:
        """Pass `single_source=False` for merged requests, so that one cannot affect another's verdicts.

        Those have one row for each record, so apply `unwrap_records` before merging.
        """
        if not single_source:
            self._record_reader.learn_keys(records)
            return self._record_reader.read(records)
        return reject_absent_keys(self._record_reader.read(self.unwrap_records(records, max_records)))

    def scan_objects(self, objects: Sequence[bytes]) -> FlowBatch | None:
        """Read merged requests that each start with `{` and end with `}`, if each is one valid record."""
        # No JSON value contains `}\n{`, so a record cannot span two requests.
        flows = self._record_reader.scan_json(b"\n".join(objects), lines=True, max_records=len(objects))
        return flows if flows and len(flows) == len(objects) else None

    def read_json(self, data: bytes, max_records: int | None = None) -> FlowBatch:
        return self._record_reader.read_json(data, max_records=max_records)

    def read_table(self, table: pa.Table) -> FlowBatch:
        return read_table(table, self.layout)

    def read_csv(self, data: bytes) -> FlowBatch:
        return read_csv(data, self.layout)
