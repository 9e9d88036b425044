"""Phrases for the summaries of findings."""

from collections.abc import Mapping
from typing import Any


def format_count(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return "an unknown time"
    for limit, unit_seconds, unit in ((180, 1, "s"), (5400, 60, "min"), (345_600, 3600, "h")):
        if seconds < limit:
            return f"{_format_number(seconds / unit_seconds)} {unit}"
    return f"{_format_number(seconds / 86_400)} days"


def format_bytes(byte_count: float) -> str:
    for exponent, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if byte_count >= 10**exponent:
            return f"{_format_number(byte_count / 10**exponent)} {unit}"
    return f"{byte_count:.0f} B"


def format_endpoint(address: str, port: int | None, protocol: str | None) -> str:
    if port is None:
        return f"{address} over {protocol}" if protocol else address
    host = f"[{address}]" if ":" in address else address
    return f"{host}:{port}" + (f"/{protocol}" if protocol not in ("tcp", None) else "")


def describe_sources(candidate: Mapping[str, Any]) -> str:
    noun = "outside host" if candidate["direction"] == "inbound" else "host"
    return candidate["src_ip"] or format_count(candidate["source_count"], noun)


def describe_targets(candidate: Mapping[str, Any], with_port: bool = True) -> str:
    address, port, protocol = candidate["dst_ip"], candidate["dst_port"], candidate["protocol"]
    domain = candidate["domains"][0] if len(candidate["domains"]) == 1 else None
    hosts = format_count(candidate["destination_count"], "host")
    if not with_port:
        return address or hosts
    if candidate["port_count"] > 1:
        return f"{domain or address or hosts} on {candidate['port_count']:,.0f} ports"
    if address:
        return format_endpoint(address, port, protocol) + (
            f" ({domain})" if domain and not domain.startswith(address) else ""
        )
    if domain:
        return f"{format_endpoint(domain, port, protocol)} ({candidate['destination_count']:,.0f} addresses)"
    return (
        format_endpoint(hosts, None, protocol)
        if port is None
        else f"{hosts} on port {port}/{protocol or '?'}"
    )


def describe_prevalence(candidate: Mapping[str, Any]) -> str:
    """Return a closing clause on who else uses an outside destination."""
    if candidate["direction"] == "inbound":
        return ""
    other_count = candidate["client_count"] - 1
    return f"; {format_count(other_count, 'other host')} did too" if other_count else "; no other host did"


def _format_number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0") if value < 10 else f"{value:,.0f}"
