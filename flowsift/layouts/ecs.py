"""Elastic Common Schema documents: Filebeat's and Elastic Agent's network modules, and Packetbeat's flows.

Documents that all come from Zeek or from Suricata have that sensor's layout; see `renamings`.
"""

from typing import Any

import numpy as np
lazy import pyarrow.compute as pc

from flowsift.layouts.goflow2 import SFLOW_FRAME_BYTES
from flowsift.layouts.record_columns import ETHERNET_HEADER_BYTES, subtract_link_headers
from flowsift.layouts.zeek_records import TCP_STATES
from flowsift.schema.batch import FlowBatch
from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, PORT_RANGE, LayoutRules, match_values
from flowsift.schema.parsing import CategoricalColumn, NumericColumns
from flowsift.schema.record_mapping import UNKNOWN, get_state_names, infer_state_codes
from flowsift.schema.records import RecordType

COUNTERS = "source.packets source.bytes destination.packets destination.bytes sflow.bytes"
NETFLOW_DENIED = 3  # IANA's firewallEvent
UPTIME_MODULUS = 1 << 32


def map_records(flows: FlowBatch) -> dict[str, Any]:
    numbers, texts = flows.get_field_values()
    is_aws, is_gcp = _has_text(texts["aws.vpcflow.version"]), _has_text(texts["gcp.vpcflow.reporter"])
    is_netflow, is_sflow = _has_text(texts["netflow.type"]), ~np.isnan(numbers["sflow.sample_rate"])
    is_suricata = _has_text(texts["suricata.eve.event_type"])

    has_reply_counts = ~np.isnan(np.fmax(numbers["destination.packets"], numbers["destination.bytes"]))
    is_unidirectional = (is_aws | is_gcp | is_netflow | is_sflow) & ~has_reply_counts
    start_times, durations = _compute_intervals(numbers)
    counts = {
        "src_packets": np.where(is_sflow, 1, numbers["source.packets"]),
        "src_bytes": np.where(is_sflow, numbers["sflow.bytes"], numbers["source.bytes"]),
        "dst_packets": numbers["destination.packets"],
        "dst_bytes": numbers["destination.bytes"],
    }
    is_packetbeat = _has_text(texts["flow.final"])
    for name in ("dst_packets", "dst_bytes"):  # Packetbeat omits the counts of a side that sent nothing
        counts[name] = np.where(is_packetbeat & ~has_reply_counts, 0, counts[name])
    header_bytes = (is_suricata | is_packetbeat) * ETHERNET_HEADER_BYTES + is_sflow * SFLOW_FRAME_BYTES
    for side in ("src", "dst"):
        counts[f"{side}_bytes"] = subtract_link_headers(
            counts[f"{side}_bytes"], counts[f"{side}_packets"], header_bytes
        )

    is_zeek = _has_text(texts["zeek.connection.state"])
    state_codes = np.where(
        is_zeek & match_values(texts["network.transport"], "tcp"),
        texts["zeek.connection.state"].map_to_array(lambda state: TCP_STATES.get(state, UNKNOWN), int),
        infer_state_codes(counts["src_packets"], counts["dst_packets"]),
    )
    return counts | {
        "record_type": np.select(
            [is_unidirectional, is_netflow],
            [RecordType.UNIDIRECTIONAL, RecordType.INCREMENT],
            RecordType.CONNECTION,
        ),
        "start_time": start_times,
        "duration": np.where((is_zeek | is_sflow) & np.isnan(durations), 0, durations),
        "receive_time": numbers["netflow.exporter.timestamp"],
        "src_ip": _coalesce_texts(flows, "aws.vpcflow.pkt_srcaddr source.ip"),
        "dst_ip": _coalesce_texts(flows, "aws.vpcflow.pkt_dstaddr destination.ip"),
        "state": pc.if_else(is_unidirectional | is_netflow, None, get_state_names(state_codes)),
        "service": texts["network.protocol"].map_values(lambda name: "" if name == "failed" else name),
        "sensor": _coalesce_texts(flows, "aws.vpcflow.interface_id netflow.exporter.address observer.name"),
        "observation_point": _coalesce_texts(
            flows, "gcp.vpcflow.reporter netflow.ingress_interface observer.ingress.interface.id"
        ),
        "flow_id": _coalesce_texts(flows, "zeek.session_id suricata.eve.flow_id"),
        "tcp_flags": np.fmax(numbers["netflow.tcp_control_bits"], numbers["aws.vpcflow.tcp_flags"]) % 256,
        "is_denied": match_values(texts["aws.vpcflow.action"], "reject")
        | (numbers["netflow.firewall_event"] == NETFLOW_DENIED),
        "sampling_rate": np.fmax(numbers["sflow.sample_rate"], numbers["netflow.sampling_interval"]),
        "time_resolution": np.select([is_aws, is_gcp], [60, 5], np.nan),
    }


def find_non_flows(flows: FlowBatch) -> dict[str, np.ndarray]:
    numbers, texts = flows.get_field_values()
    is_flow = (
        ~np.isnan(numbers["sflow.sample_rate"])
        | ~np.isnan(numbers["source.packets"])
        | match_values(texts["netflow.type"], "netflow_flow")
        | _has_text(texts["aws.vpcflow.action"])
    )
    is_document = _has_text(texts["event.kind"]) | _has_text(texts["source.ip"])
    is_document[[row for row, error in flows.errors.items() if error.startswith("source.packets")]] = False
    return {
        "the document has no source.packets, so it is not a flow": is_document & ~is_flow,
        "flow.final is false, so a later document repeats its counts": match_values(
            texts["flow.final"], "false"
        ),
        "suricata.eve.event_type is not flow": ~match_values(texts["suricata.eve.event_type"], "", "flow"),
    }


def _compute_intervals(numbers: NumericColumns) -> tuple[np.ndarray, np.ndarray]:
    """Return start times and durations. Filebeat leaves most NetFlow times in the exporter's own fields."""
    uptime = numbers["netflow.exporter.uptime_millis"]
    uptime = np.where(uptime > 0, uptime, np.nan)  # IPFIX headers have none
    start_uptime = numbers["netflow.flow_start_sys_up_time"]
    # Signed, because the counter wraps and a flow may start just after the header's time.
    age = (uptime - start_uptime + UPTIME_MODULUS / 2) % UPTIME_MODULUS - UPTIME_MODULUS / 2
    start_times = _coalesce_numbers(
        numbers["event.start"],
        numbers["netflow.flow_start_milliseconds"],
        numbers["netflow.exporter.timestamp"] - age / 1e3,
        numbers["@timestamp"],
    )
    durations = _coalesce_numbers(
        numbers["event.duration"] / 1e9,
        numbers["event.end"] - numbers["event.start"],
        numbers["netflow.flow_end_milliseconds"] - numbers["netflow.flow_start_milliseconds"],
        (numbers["netflow.flow_end_sys_up_time"] - start_uptime) / 1e3,
    )
    return start_times, durations.round(6)


def _coalesce_numbers(result: np.ndarray, *fallbacks: np.ndarray) -> np.ndarray:
    for fallback in fallbacks:
        result = np.where(np.isnan(result), fallback, result)
    return result


def _coalesce_texts(flows: FlowBatch, names: str) -> Any:
    return pc.coalesce(*map(flows.get_string_column, names.split()))


def _has_text(column: CategoricalColumn) -> np.ndarray:
    return column.map_to_array(bool, bool)


LAYOUT = Layout(
    name="ecs",
    title="ECS",
    detection_order=70,
    exact_signatures=(
        "source.ip destination.ip source.packets network.transport",
        "source.ip sflow.sample_rate",
        "netflow.type",
        "aws.vpcflow.version",
    ),
    fields=(
        *parse_field_specs("source.ip destination.ip", text=True),
        *parse_field_specs(
            f"""
            source.port destination.port {COUNTERS} event.duration sflow.sample_rate aws.vpcflow.tcp_flags
            netflow.tcp_control_bits netflow.firewall_event netflow.sampling_interval
            netflow.exporter.uptime_millis netflow.flow_start_sys_up_time netflow.flow_end_sys_up_time
            """,
            optional=True,
        ),
        *parse_field_specs(
            """
            @timestamp event.start event.end netflow.exporter.timestamp netflow.flow_start_milliseconds
            netflow.flow_end_milliseconds
            """,
            time=True,
            optional=True,
        ),
        *parse_field_specs(
            """
            event.kind network.transport network.protocol flow.final netflow.type zeek.connection.state
            suricata.eve.event_type aws.vpcflow.version aws.vpcflow.action gcp.vpcflow.reporter
            """,
            text=True,
            optional=True,
        ),
    ),
    auxiliary=parse_field_specs(
        """
        network.iana_number network.community_id zeek.session_id suricata.eve.flow_id observer.name
        observer.ingress.interface.id netflow.exporter.address netflow.ingress_interface
        aws.vpcflow.interface_id aws.vpcflow.pkt_srcaddr aws.vpcflow.pkt_dstaddr
        """,
        text=True,
    ),
    labels=parse_field_specs("label", text=True),
    roles={
        "time": ("event.start", "@timestamp"),
        "src_ip": ("source.ip",),
        "src_port": ("source.port",),
        "dst_ip": ("destination.ip",),
        "dst_port": ("destination.port",),
        "protocol": ("network.iana_number", "network.transport"),
        "community_id": ("network.community_id",),
    },
    sparse=True,
    rules=LayoutRules(
        ranges=dict.fromkeys(["source.port", "destination.port"], PORT_RANGE)
        | dict.fromkeys(COUNTERS.split(), NON_NEGATIVE),
        find_non_flows=find_non_flows,
    ),
    to_records=map_records,
    default_features="canonical",
)
