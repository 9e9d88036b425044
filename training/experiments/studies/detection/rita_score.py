"""A baseline in the style of RITA 5, written from a description of its scoring. It is not RITA itself."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flowsift.detection.local_network import LINK_NETWORKS, MULTICAST_NETWORKS
from flowsift.schema.cidr import Network, encode_addresses, match_networks

MIN_CONNECTION_COUNT = 4
BIN_COUNT = 24
# The values that map to flowsift's least scores of info, low, medium and high.
SEVERITY_SCORES = (0, 0.25, 0.5, 0.75)
BEACON_THRESHOLDS = (0.5, 0.7, 0.9, 1.0)
OPEN_HOUR_THRESHOLDS = (1, 4, 8, 12)
MAX_RARE_PREVALENCE, RARE_BONUS = 0.02, 0.15


class ScoredPair(NamedTuple):
    score: float
    beacon_score: float
    source: str
    destination: str
    is_inbound: bool


def rank_pairs(flows: pa.Table, local_networks: Sequence[Network]) -> list[ScoredPair]:
    """Score each pair of one local and one outside address. Return those above 0, highest first."""
    sources, destinations = (encode_addresses(flows[name]) for name in ("src_ip", "dst_ip"))
    is_inbound, is_outbound = (
        (match_networks(local, local_networks) >= 0)
        & (match_networks(remote, (*local_networks, *LINK_NETWORKS, *MULTICAST_NETWORKS)) < 0)
        for local, remote in ((destinations, sources), (sources, destinations))
    )
    seconds = flows["start_time"].cast(pa.int64()).to_numpy() / 1e6
    pairs = (
        flows.append_column("seconds", [seconds])
        .append_column("is_inbound", [is_inbound])
        .filter(is_inbound | is_outbound)
        .group_by(["src_ip", "dst_ip", "is_inbound"], use_threads=False)
        .aggregate([("seconds", "list"), ("src_bytes", "list"), ("duration", "max")])
        .to_pylist()
    )
    clients = Counter(pair["dst_ip"] for pair in pairs if not pair["is_inbound"])
    host_count = len({pair["src_ip"] for pair in pairs if not pair["is_inbound"]})
    scored, bounds = [], (seconds.min(), seconds.max())
    for pair in pairs:
        beacon_score = _score_beacon(np.sort(pair["seconds_list"]), pair["src_bytes_list"], bounds)
        score = max(
            np.interp(beacon_score, BEACON_THRESHOLDS, SEVERITY_SCORES),
            np.interp((pair["duration_max"] or 0) / 3600, OPEN_HOUR_THRESHOLDS, SEVERITY_SCORES),
        )
        if score > 0:
            score += RARE_BONUS * (0 < clients[pair["dst_ip"]] <= MAX_RARE_PREVALENCE * host_count)
            scored.append(ScoredPair(score, beacon_score, pair["src_ip"], pair["dst_ip"], pair["is_inbound"]))
    return sorted(scored, reverse=True)


def _score_beacon(times: np.ndarray, sizes: Sequence[int | None], bounds: tuple[float, float]) -> float:
    """Return the mean of interval regularity, size regularity, evenness over time, and coverage."""
    if len(times) < MIN_CONNECTION_COUNT or times[0] == times[-1]:
        return 0.0
    counts = np.histogram(times, BIN_COUNT, bounds)[0]
    scores = (
        _score_regularity(np.diff(times)),
        _score_regularity(np.nan_to_num(np.array(sizes, float))),
        max(1 - counts.std() / counts.mean(), 0),
        (times[-1] - times[0]) / (bounds[1] - bounds[0]),
    )
    return float(np.mean(scores))


def _score_regularity(values: np.ndarray) -> float:
    """Average the complements of Bowley's skewness and of the relative median absolute deviation."""
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    skewness = (lower + upper - 2 * median) / (upper - lower) if lower < median < upper else 0
    deviation = np.median(np.abs(values - median)) / median if median else 1
    return float(2 - abs(skewness) - min(deviation, 1)) / 2
