"""The mapping of a table of no known layout to records, by the names of its columns."""

import re
from typing import Any

from flowsift.schema.batch import FlowBatch
from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.record_mapping import get_state_names, infer_state_codes

SOURCE, DESTINATION = "(s|src|source|orig|client)", "(d|dst|dest|destination|resp|server)"
# A bare `bytes` or `packets` is not mapped: it may count one direction or both.
QUANTITY_PATTERNS = frozendict(
    duration="dur|duration(s|sec|seconds)?",
    src_packets=f"({SOURCE}|fwd)(pkts|packets)|(pkts|packets)sent",
    dst_packets=f"({DESTINATION}|bwd)(pkts|packets)|(pkts|packets)received",
    src_bytes=f"({SOURCE}|fwd)bytes|bytessent",
    dst_bytes=f"({DESTINATION}|bwd)bytes|bytesreceived",
)


def map_records(flows: FlowBatch) -> dict[str, Any]:
    names = [field.name for field in (*flows.layout.fields, *flows.layout.identifiers)]
    columns = {
        quantity: flows.get_number_column(
            *(name for name in names if re.fullmatch(pattern, normalize_column_name(name)))
        )
        for quantity, pattern in QUANTITY_PATTERNS.items()
    }
    return columns | {
        "state": get_state_names(infer_state_codes(columns["src_packets"], columns["dst_packets"]))
    }
