"""All captures as one network's day, ranked before and after decisions on the suggested findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Network
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flowsift.analysis.reranking import rerank_findings
from flowsift.readers.layout_detection import FINGERPRINT_PATTERN
from flowsift.schema.cidr import encode_addresses, match_networks
from flowsift.schema.label_words import BENIGN
from training.active_learning.session import LabellingRequest, LabellingSession
from training.experiments.results import TrialResult
from training.experiments.studies.detection.capture_trials import (
    BUILTIN,
    LOW_SCORE,
    MEDIUM_SCORE,
    RITA_STYLE,
    Metrics,
    build_results,
    measure_findings,
    measure_pairs,
    train_detector,
)
from training.experiments.studies.detection.captures import CHANNEL, Capture, Finding, label_finding
from training.experiments.studies.detection.rita_score import rank_pairs

MERGED_NETWORK = "one network"
UNLABELLED_FINDINGS = "unlabelled findings"  # the setting of the counts before and after decisions
DAY_START_SECONDS, DAY_SECONDS = 1_700_006_400, 86_400
DECISION_COUNTS = (5, 10, 20)  # the total after each round of suggestions


def run_merged_trial(
    data_directory: Path, captures: Sequence[Capture], seed_count: int
) -> Iterator[TrialResult]:
    flows, network = merge_captures(data_directory, captures)
    findings = network.detect_findings(flows)
    builtin_rows = findings.to_pylist()
    yield from build_results(MERGED_NETWORK, BUILTIN, measure_findings(builtin_rows, network))
    yield from build_results(
        MERGED_NETWORK, RITA_STYLE, measure_pairs(rank_pairs(flows, network.local_networks), network)
    )
    truth = {row["id"]: label_finding(row, [network]) for row in builtin_rows}
    for seed in range(seed_count):
        for labels in _iterate_decisions(findings, truth, seed):
            rows = rerank_findings(findings, train_detector(findings, labels, seed)).to_pylist()
            metrics = measure_findings(rows, network)
            metrics[UNLABELLED_FINDINGS] = {
                f"{name}_{stage}": count
                for stage, ranked in (("before", builtin_rows), ("after", rows))
                for name, count in _count_errors(ranked, network, truth, labels).items()
            }
            yield from build_results(MERGED_NETWORK, f"{len(labels)} decisions", metrics, len(labels), seed)


def merge_captures(data_directory: Path, captures: Sequence[Capture]) -> tuple[pa.Table, Capture]:
    """Return the first 24 hours of every capture as one day, and their behaviours at the new addresses."""
    tables, behaviors = [], []
    for index, capture in enumerate(captures):
        flows = _shift_into_day(capture.read_flows(data_directory))
        addresses = pc.unique(pa.chunked_array([*flows["src_ip"].chunks, *flows["dst_ip"].chunks]))
        mapping = _remap_local_addresses(addresses, capture, index)
        remapped = pa.array([mapping.get(address, address) for address in addresses.to_pylist()])
        for name in ("src_ip", "dst_ip"):
            flows = _replace_column(flows, name, remapped.take(pc.index_in(flows[name], addresses)))
        tables.append(flows)
        behaviors += [
            replace(
                behavior,
                source=mapping.get(behavior.source, behavior.source),
                destination=mapping.get(behavior.destination or "", behavior.destination),
            )
            for behavior in capture.behaviors
        ]
    destinations = tuple(address for capture in captures for address in capture.other_attack_destinations)
    network = Capture(MERGED_NETWORK, "", "", tuple(behaviors), destinations, local_network="10.0.0.0/8")
    return pa.concat_tables(tables), network


def _shift_into_day(flows: pa.Table) -> pa.Table:
    offsets = flows["start_time"].cast(pa.int64()).to_numpy()
    offsets = offsets - offsets.min()
    remaining_seconds = DAY_SECONDS - offsets / 1e6
    flows = _replace_column(flows, "start_time", pa.array(offsets + DAY_START_SECONDS * 10**6))
    durations = np.minimum(flows["duration"].to_numpy(), remaining_seconds)
    flows = _replace_column(flows, "duration", pa.array(durations, from_pandas=True))
    return flows.filter(remaining_seconds > 0)


def _remap_local_addresses(addresses: pa.Array, capture: Capture, index: int) -> dict[str, str]:
    """Give each capture its own part of 10.0.0.0/8. The last octet stays, as it marks broadcasts."""
    is_local = match_networks(encode_addresses(addresses), capture.local_networks) >= 0
    subnets = IPv4Network(f"10.{8 * index}.0.0/13").subnets(new_prefix=24)
    mapping, prefixes = {}, {}
    for address in sorted(addresses.filter(is_local).to_pylist()):
        prefix, _, last_octet = address.rpartition(".")
        if prefix:  # local IPv6 addresses derive from hardware addresses, and do not collide
            if prefix not in prefixes:
                prefixes[prefix] = next(subnets)
            mapping[address] = str(prefixes[prefix][int(last_octet)])
    return mapping


def _replace_column(flows: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    field = flows.schema.field(name)
    return flows.set_column(flows.schema.get_field_index(name), field, values.cast(field.type))


def _iterate_decisions(findings: pa.Table, truth: dict[str, str], seed: int) -> Iterator[dict[str, str]]:
    """Answer the queries of `flowsift suggest`, and yield the labels so far after each round."""
    with TemporaryDirectory() as directory:
        pq.write_table(findings, path := f"{directory}/findings.parquet")
        session = LabellingSession(LabellingRequest(files=[path], seed=seed))
    labels, answers = dict[str, str](), dict[int, str]()
    for decision_count in DECISION_COUNTS:
        queries = session.select_queries(decision_count - len(labels), answers)
        for query in queries:
            match = FINGERPRINT_PATTERN.fullmatch(query["fingerprint"])
            assert match
            labels[query["uid"]] = answers[int(match[3], 16)] = truth[query["uid"]]
        if queries:
            yield labels


def _count_errors(
    findings: Sequence[Finding], network: Capture, truth: dict[str, str], labels: dict[str, str]
) -> Metrics:
    """Count among the findings that were not labelled."""
    indices = [behavior.find_index(findings) for behavior in network.behaviors if behavior.kind == CHANNEL]
    directions = {index: findings[index]["direction"] for index in indices if index is not None}
    last_index = max(directions, default=0)
    last_outbound_index = max((index for index in directions if directions[index] == "outbound"), default=0)
    benign, attacks = (
        [
            (index, row["score"])
            for index, row in enumerate(findings)
            if row["id"] not in labels and (truth[row["id"]] == BENIGN) == is_benign
        ]
        for is_benign in (True, False)
    )
    return {
        "outranking": sum(index < last_index for index, _ in benign),
        "outranking_outbound": sum(index < last_outbound_index for index, _ in benign),
        "benign_low": sum(score >= LOW_SCORE for _, score in benign),
        "benign_medium": sum(score >= MEDIUM_SCORE for _, score in benign),
        "attack_low": sum(score >= LOW_SCORE for _, score in attacks),
    }
