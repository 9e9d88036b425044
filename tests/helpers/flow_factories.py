"""Simulated records in each layout, and serialisers for the input formats."""

import csv
import io
import json
import random

import numpy as np

from flowsift.features.extraction import extract_features
from flowsift.features.matrix import FeatureMatrix
from flowsift.layouts.registry import LAYOUTS
from flowsift.readers.partitions import read_batches
from flowsift.schema.class_names import resolve_labels
from flowsift.simulation.zeek_traffic import simulate_zeek_flows


def make_records(layout, count=60, seed=0):
    """Return random records. The first numeric field correlates with the label."""
    if layout == "zeek":
        return simulate_zeek_flows(count, seed)
    if layout == "suricata":
        return [make_eve_event(flow) for flow in simulate_zeek_flows(count, seed)]
    generator, declared = random.Random(seed), LAYOUTS[layout]
    records = []
    for _ in range(count):
        attack = generator.random() < 0.5
        record = {
            field.name: generator.choice(["tcp", "udp", "other"])
            if field.text
            else generator.randrange(1, 400) / 4
            for field in declared.fields
        }
        record[declared.numeric_names[0]] += 80 * attack
        if layout == "cicflowmeter":
            packets = record["total_fwd_packets"] + record["total_backward_packets"]
            record["flow_packets_s"] = round(packets / record["flow_duration"] * 1e6, 2)
        records.append(record | {declared.labels[0].name: "neptune" if attack else "normal"})
    return records


def make_eve_event(flow):
    return {
        "timestamp": "2024-03-01T10:00:09.000000+0100",
        "flow_id": int(flow["uid"][1:12], 16),
        "event_type": "flow",
        "src_ip": flow["id.orig_h"],
        "src_port": flow["id.orig_p"],
        "dest_ip": flow["id.resp_h"],
        "dest_port": flow["id.resp_p"],
        "proto": flow["proto"].upper(),
        **({"app_proto": flow["service"]} if "service" in flow else {}),
        "flow": {
            "pkts_toserver": flow["orig_pkts"],
            "pkts_toclient": flow["resp_pkts"],
            "bytes_toserver": flow["orig_ip_bytes"],
            "bytes_toclient": flow["resp_ip_bytes"],
            "start": "2024-03-01T10:00:00.000000+0100",
            "end": f"2024-03-01T10:00:{flow['duration'] % 59:09.6f}+0100",
            "state": "closed",
        },
        **({"tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "12"}} if flow["proto"] == "tcp" else {}),
        "label": flow["label"],
    }


def flatten_record(record):
    flat = {key: value for key, value in record.items() if not isinstance(value, dict)}
    for key in record.keys() - flat.keys():
        flat |= {f"{key}.{name}": value for name, value in record[key].items()}
    return flat


def format_csv(rows, header=True, **dialect):
    rows, text = [flatten_record(row) for row in rows], io.StringIO()
    names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, names, **{"lineterminator": "\n", **dialect})
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def format_zeek_log(rows, names=None, header=True):
    names = names or LAYOUTS["zeek"].headerless[-1]
    header_lines = [
        "#separator \\x09",
        "#path\tconn",
        "#fields\t" + "\t".join(names),
        "#types" + "\tstring" * len(names),
    ]
    body = ["\t".join(str(row.get(name, "-")) for name in names) for row in rows]
    return "\n".join([*header_lines, *body, "#close\t2024-03-01-11-00-00"] if header else body) + "\n"


def simulate_spreadsheet_export(log, delimiter, **dialect):
    """Return a Zeek log as a spreadsheet saves it: every line is padded to the widest, which is #fields."""
    rows, text = [line.split("\t") for line in log.splitlines()], io.StringIO()
    width = max(map(len, rows))
    csv.writer(text, delimiter=delimiter, **dialect).writerows(
        row + [""] * (width - len(row)) for row in rows
    )
    return text.getvalue()


def write_file(directory, content, name="flows"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


class ReadResult:
    """The combined batches of one file."""

    def __init__(self, path, **options):
        self.batches = list(read_batches([path], **options))
        self.layout = self.batches[0].layout
        self.rows = sum(map(len, self.batches))
        self.errors = {
            batch.first_row + row: reason for batch in self.batches for row, reason in batch.errors.items()
        }
        self.features = FeatureMatrix.concat(
            [extract_features(batch).take(batch.valid_rows) for batch in self.batches]
        )
        self.keys = self.features.compute_row_hashes().tolist()

    def resolve_labels(self, classes="family"):
        return np.concatenate(
            [resolve_labels(batch, classes)[batch.valid_rows] for batch in self.batches]
        ).tolist()

    def get_column(self, name):
        return self.features.select([name]).numbers[:, 0].tolist()
