"""Simulated connections in the forms of several sensors."""

from datetime import UTC, datetime

from flowsift.simulation.zeek_traffic import simulate_zeek_flows


def make_connections(count=300, seed=0):
    """Zeek records with whole-second times, far enough apart that pairing cannot join two of them."""
    return [
        flow | {"ts": 1_700_000_000 + 10_000 * index, "duration": int(flow["duration"])}
        for index, flow in enumerate(simulate_zeek_flows(count, seed=seed))
        if flow["proto"] in ("tcp", "udp") and flow["conn_state"] in ("SF", "S0", "REJ")
    ]


def to_aws_records(flow):
    """Return the request's record and, if the connection was answered, the reply's."""
    flags = {"SF": (3, 19), "S0": (2, 0), "REJ": (2, 20)}[flow["conn_state"]]
    return [
        {
            "interface-id": "eni-0123456789abcdef0",
            "srcaddr": flow[f"id.{side}_h"],
            "dstaddr": flow[f"id.{peer}_h"],
            "srcport": flow[f"id.{side}_p"],
            "dstport": flow[f"id.{peer}_p"],
            "protocol": {"tcp": 6, "udp": 17}[flow["proto"]],
            "packets": flow[f"{side}_pkts"],
            "bytes": flow[f"{side}_ip_bytes"],
            "start": flow["ts"],
            "end": flow["ts"] + flow["duration"],
            "action": "ACCEPT",
            "log-status": "OK",
            "tcp-flags": tcp_flags if flow["proto"] == "tcp" else 0,
            "label": flow["label"],
        }
        for side, peer, tcp_flags in zip(("orig", "resp"), ("resp", "orig"), flags, strict=True)
        if flow[f"{side}_pkts"]
    ]


def list_aws_records(flows):
    return [record for flow in flows for record in to_aws_records(flow)]


def to_argus_record(flow):
    return {
        "StartTime": f"{datetime.fromtimestamp(flow['ts'], UTC):%Y/%m/%d %H:%M:%S.%f}",
        "Dur": flow["duration"],
        "Proto": flow["proto"],
        "SrcAddr": flow["id.orig_h"],
        "Sport": flow["id.orig_p"],
        "Dir": "<->" if flow["resp_pkts"] and flow["proto"] == "udp" else "->",
        "DstAddr": flow["id.resp_h"],
        "Dport": flow["id.resp_p"],
        "State": {"SF": "FSPA_FSPA", "S0": "S_", "REJ": "S_RA"}[flow["conn_state"]],
        "TotPkts": flow["orig_pkts"] + flow["resp_pkts"],
        "TotBytes": flow["orig_ip_bytes"] + flow["resp_ip_bytes"],
        "SrcBytes": flow["orig_ip_bytes"],
        "Label": flow["label"],
    }


def to_nfdump_records(flow):
    def format_time(seconds):
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"

    names = {
        "sa": "srcaddr",
        "da": "dstaddr",
        "sp": "srcport",
        "dp": "dstport",
        "ipkt": "packets",
        "ibyt": "bytes",
    }
    return [
        {"ts": format_time(record["start"]), "te": format_time(record["end"]), "td": flow["duration"]}
        | {name: record[aws_name] for name, aws_name in names.items()}
        | {"pr": flow["proto"].upper(), "label": flow["label"]}
        for record in to_aws_records(flow)
    ]
