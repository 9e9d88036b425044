"""Serialisers that wrap or rename Zeek records as shippers, SIEMs, data sets and pandas do."""

import json
from datetime import UTC, datetime

import pandas as pd

from tests.helpers.flow_factories import format_csv, format_json_lines, format_zeek_log

TON_IOT_NAMES = """id.orig_h=src_ip id.orig_p=src_port id.resp_h=dst_ip id.resp_p=dst_port
    orig_bytes=src_bytes resp_bytes=dst_bytes orig_pkts=src_pkts resp_pkts=dst_pkts
    orig_ip_bytes=src_ip_bytes resp_ip_bytes=dst_ip_bytes"""
UWF_NAMES = "id.orig_h=src_ip_zeek id.orig_p=src_port_zeek id.resp_h=dest_ip_zeek id.resp_p=dest_port_zeek"
CIM_NAMES = "id.orig_h=src_ip id.orig_p=src_port id.resp_h=dest_ip id.resp_p=dest_port proto=transport"
ECS_NAMES = """id.orig_h=source.ip id.orig_p=source.port id.resp_h=destination.ip id.resp_p=destination.port
    proto=network.transport service=network.protocol duration=event.duration ts=@timestamp"""
SECURITY_ONION_NAMES = f"""{ECS_NAMES} uid=log.id.uid orig_bytes=client.bytes resp_bytes=server.bytes
    orig_pkts=client.packets resp_pkts=server.packets orig_ip_bytes=client.ip_bytes
    history=connection.history
    resp_ip_bytes=server.ip_bytes conn_state=connection.state missed_bytes=connection.bytes.missed"""
FILEBEAT_NAMES = f"""{ECS_NAMES} uid=zeek.session_id orig_pkts=source.packets resp_pkts=destination.packets
    orig_ip_bytes=source.bytes resp_ip_bytes=destination.bytes conn_state=zeek.connection.state
    history=zeek.connection.history missed_bytes=zeek.connection.missed_bytes"""


def rename_keys(flows, specs):
    names = dict(spec.split("=") for spec in specs.split())
    return [{names.get(key, key): value for key, value in flow.items()} for flow in flows]


def nest_keys(record):
    nested = {}
    for key, value in record.items():
        *parent_keys, last_key = key.split(".")
        parent = nested
        for parent_key in parent_keys:
            parent = parent.setdefault(parent_key, {})
        parent[last_key] = value
    return nested


def make_ecs_document(flow):
    """Return a flat document as Filebeat's Zeek module writes it."""
    (document,) = rename_keys([flow], FILEBEAT_NAMES)
    document["@timestamp"] = datetime.fromtimestamp(flow["ts"], UTC).isoformat()
    if "duration" in flow:
        document["event.duration"] = round(flow["duration"] * 1e9)
    document = {key: value for key, value in document.items() if key not in ("orig_bytes", "resp_bytes")}
    return document | {"event.dataset": "zeek.connection"}


def make_data_frame(flows):
    frame = pd.DataFrame(flows)
    return frame.assign(
        ts=pd.to_datetime((frame["ts"] * 1e6).round(), unit="us"),
        duration=pd.to_timedelta((frame["duration"] * 1e6).round(), unit="us"),
    )


def _wrap_each(wrap_flow):
    return lambda flows: format_json_lines(map(wrap_flow, flows))


def _prefix_lines(prefix, format_lines=format_json_lines):
    return lambda flows: "".join(prefix + line for line in format_lines(flows).splitlines(keepends=True))


def _format_rows(flows):
    return format_zeek_log(flows, header=False)


def _add_type_suffixes(flow):
    return {
        key.replace(".", "_") + ("_s" if type(value) is str else "_d"): value for key, value in flow.items()
    }


FORMATTERS = {
    "splunk-hec": _wrap_each(lambda flow: {"time": 1, "sourcetype": "zeek", "event": flow}),
    "splunk-export": lambda flows: format_json_lines(
        [*({"preview": False, "result": {"_raw": json.dumps(flow)}} for flow in flows), {"lastrow": True}]
    ),
    "splunk-multivalue": _wrap_each(lambda flow: {"result": {key: [str(flow[key])] * 2 for key in flow}}),
    "splunk-raw-csv": lambda flows: format_csv([{"host": "a", "_raw": json.dumps(flow)} for flow in flows]),
    "splunk-raw-semicolons": lambda flows: format_csv(
        [{"_raw": json.dumps(flow), "host": "a"} for flow in flows], delimiter=";"
    ),
    "splunk-raw-tsv-csv": lambda flows: format_csv(
        [{"host": "a", "_raw": line} for line in _format_rows(flows).splitlines()]
    ),
    "splunk-aliases": lambda flows: format_csv([flow | {"id_resp_p": flow["id.resp_p"]} for flow in flows]),
    "elasticsearch-hit": _wrap_each(lambda flow: {"_id": "1", "_source": flow}),
    "elasticsearch-fields": _wrap_each(lambda flow: {"fields": {key: [flow[key]] for key in flow}}),
    "elasticsearch-response": lambda flows: json.dumps(
        {"took": 3, "hits": {"hits": [{"_source": {"message": json.dumps(flow)}} for flow in flows]}},
        indent=2,
    ),
    "elasticsearch-bulk": _prefix_lines('{"index": {"_index": "zeek"}}\n'),
    "filebeat-tsv": lambda flows: format_json_lines(
        {"message": line, "log": {"offset": 0}} for line in format_zeek_log(flows).splitlines()
    ),
    "elastic-agent": _wrap_each(
        lambda flow: nest_keys(make_ecs_document(flow) | {"event.original": json.dumps(flow)})
    ),
    "kibana-original": lambda flows: format_csv(
        [make_ecs_document(flow) | {"event.original": json.dumps(flow)} for flow in flows]
    ),
    "docker": _wrap_each(lambda flow: {"log": json.dumps(flow) + "\n", "stream": "stdout"}),
    "kcat": _wrap_each(lambda flow: {"topic": "zeek", "ts": 1, "payload": json.dumps({"conn": flow})}),
    "kafka-rest": lambda flows: json.dumps({"records": [{"key": None, "value": flow} for flow in flows]}),
    "cloudwatch": lambda flows: json.dumps({"logEvents": [{"message": json.dumps(flow)} for flow in flows]}),
    "zeek-tagged": _wrap_each(lambda flow: {"conn": flow}),
    "rfc3164": _prefix_lines("<134>Mar  1 09:00:00 gateway zeek[7]: "),
    "rfc3164-tsv": _prefix_lines("Mar 11 09:00:00 gateway zeek: ", _format_rows),
    "rfc5424": _prefix_lines('<134>1 2024-03-01T09:00:00Z gateway zeek 7 - [origin note="a\\]b"] '),
    "rsyslog": _prefix_lines("2024-03-01T09:00:00.123456+01:00 gateway zeek: "),
    "ton-iot": lambda flows: format_csv(rename_keys(flows, TON_IOT_NAMES)),
    "uwf": lambda flows: format_csv(rename_keys(flows, UWF_NAMES)),
    "splunk-cim": lambda flows: format_json_lines({"result": each} for each in rename_keys(flows, CIM_NAMES)),
    "sentinel": lambda flows: format_csv(map(_add_type_suffixes, flows)),
    "security-onion": lambda flows: format_json_lines(
        {"_source": nest_keys(each)} for each in rename_keys(flows, SECURITY_ONION_NAMES)
    ),
    "pandas-csv": lambda flows: make_data_frame(flows).to_csv(),
    "pandas-time-index": lambda flows: make_data_frame(flows).set_index("ts").to_csv(),
    **{
        f"pandas-{orient}": lambda flows, orient=orient: make_data_frame(flows).to_json(
            orient=orient, date_format="iso", date_unit="us"
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
}
