"""Aggregate the attack verdicts of one batch into one alert per source and class."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flowsift.alerts.alert import AlertColumns, format_iso_time, sanitize_text
from flowsift.alerts.identity import DAY_MILLISECONDS, compute_alert_ids, compute_flow_keys, read_time_texts
from flowsift.schema.addresses import parse_address
from flowsift.schema.community_id import compute_community_id
from flowsift.schema.protocols import get_protocol_number
from flowsift.scoring.severity import SEVERITY_NAMES, compute_severity_levels
from flowsift.scoring.verdicts import VerdictBatch

NO_TIME = -1


class _FlowGroups:
    """The flows of each source and class. A group's highest-scoring, earliest flow represents it."""

    def __init__(self, keys: np.ndarray, scores: np.ndarray, times: np.ndarray) -> None:
        order = np.lexsort((times, -scores, keys))
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        self._order, self._starts = order, starts
        # Groups are numbered in the input order of their representatives.
        self._permutation = np.argsort(order[starts])
        self.representatives = order[starts][self._permutation]
        self.indices = np.empty(len(keys), np.int64)  # of each flow's group
        self.indices[order] = np.argsort(self._permutation).repeat(np.diff(starts, append=len(keys)))
        self.sizes = np.bincount(self.indices)

    def reduce_values(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values[self._order], self._starts)[self._permutation]

    def count_distinct(self, column: pa.ChunkedArray) -> np.ndarray:
        if len(self.sizes) == len(column) and not column.null_count:  # each group is one flow
            return self.sizes
        codes = column.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        pairs = np.sort((self.indices << 32 | codes)[codes >= 0])
        return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32, minlength=len(self.sizes))

    def join_sorted(self, texts: pa.Array) -> list[bytes]:
        if len(self.sizes) == len(texts):
            return list(map(str.encode, texts.to_pylist()))
        order = pc.sort_indices(
            pa.table({"group": self.indices, "text": texts}), [("group", "ascending"), ("text", "ascending")]
        )
        lists = pa.ListArray.from_arrays(np.append(0, self.sizes.cumsum()), texts.take(order))
        return pc.binary_join(lists, "\n").cast(pa.binary()).to_pylist()


def aggregate_alerts(
    verdicts: VerdictBatch,
    rows: np.ndarray,
    connections: pa.Table,
    now: int,
    bucket_seconds: int,
    get_batch_digest: Callable[[], str],
) -> AlertColumns:
    """Return the alerts for the attack flows at `rows`. `connections` has one row for each."""
    flows, classes = verdicts.flows, verdicts.classes
    times = connections["time"].cast(pa.int64()).fill_null(NO_TIME).to_numpy() // 1000
    sources = connections["src_ip"].combine_chunks().dictionary_encode("encode").indices.to_numpy()
    groups = _FlowGroups(
        sources.astype(np.int64) * len(classes) + verdicts.label[rows], verdicts.score[rows], times
    )
    shown_rows, is_time_missing = rows[groups.representatives], times == NO_TIME
    has_own_time = ~is_time_missing[groups.representatives]
    event_times = np.where(has_own_time, times[groups.representatives], now)
    last_times = groups.reduce_values(np.maximum, times)
    first_times = groups.reduce_values(np.minimum, np.where(is_time_missing, times.max(), times))

    # Flows without a parsed time are distinguished by their batch. Without any time text, a later
    # identical batch equals a retry, so the UTC date limits how long the first one deduplicates it.
    needs_digest = groups.reduce_values(np.logical_or, is_time_missing)
    scopes: list[tuple[Any, ...]] = [()] * len(shown_rows)
    if needs_digest.any():
        for column in read_time_texts(flows):
            is_time_missing &= pc.equal(column.take(rows), "").to_numpy(zero_copy_only=False)
        needs_date = groups.reduce_values(np.logical_and, is_time_missing)
        for group in np.flatnonzero(needs_digest).tolist():
            scopes[group] = (get_batch_digest(), now // DAY_MILLISECONDS if needs_date[group] else None)

    labels = list(map(classes.__getitem__, verdicts.label[shown_rows].tolist()))
    members = groups.join_sorted(compute_flow_keys(flows, rows, connections).combine_chunks())
    severity_levels = groups.reduce_values(np.maximum, compute_severity_levels(verdicts, rows))
    columns: AlertColumns = {
        "id": compute_alert_ids(verdicts.model, labels, scopes, members),
        "is_batch_scoped": needs_digest.tolist(),
        "label": labels,
        "severity": list(map(SEVERITY_NAMES.__getitem__, severity_levels.tolist())),
        "count": groups.sizes.tolist(),
        "start": _list_values(first_times, last_times != NO_TIME),
        "end": _list_values(last_times, last_times != NO_TIME),
        "record": flows.get_row_numbers(shown_rows).tolist(),
        "time": event_times.tolist(),
        "has_own_time": has_own_time.tolist(),
        "score": _round_scores(verdicts.score[shown_rows]),
        "probability": _round_scores(verdicts.compute_probabilities(shown_rows))
        if verdicts.calibration
        else [None] * len(shown_rows),
        "reasons": verdicts.compute_reasons(shown_rows),
        **_describe_connections(select_rows(connections, groups.representatives)),
    }
    for name, column in [("destinations", "dst_ip"), ("destination_ports", "dst_port")]:
        counts = groups.count_distinct(connections[column])
        columns[name] = _list_values(counts, counts > 0)
    buckets = (event_times - event_times % (1000 * bucket_seconds)).tolist()
    return columns | _format_texts(columns, buckets)


def select_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """`rows` must be increasing."""
    return table if len(rows) == len(table) else table.take(rows)


def _list_values(values: np.ndarray, is_present: np.ndarray) -> list[Any]:
    return (values if is_present.all() else np.where(is_present, values, np.array(None))).tolist()


def _round_scores(scores: np.ndarray) -> list[float]:
    """NumPy rounds some ties differently from Python."""
    distinct, indices = np.unique(scores, return_inverse=True)
    return np.array([round(score, 4) for score in distinct.tolist()])[indices].tolist()


def _map_distinct(function: Callable[[str], Any], column: pa.ChunkedArray, default: Any = None) -> list[Any]:
    cells = column.to_pylist()
    results = {cell: function(cell) if cell else default for cell in set(cells)}
    return list(map(results.__getitem__, cells))


def _describe_connections(connections: pa.Table) -> AlertColumns:
    columns: AlertColumns = {"protocol": _map_distinct(sanitize_text, connections["protocol"])}
    packed_addresses = {}
    for side in ("src", "dst"):
        addresses = _map_distinct(parse_address, connections[f"{side}_ip"], (None, None, None))
        texts, packed_addresses[side], versions = map(list, zip(*addresses, strict=True))
        if None in versions:
            texts = [text and sanitize_text(text) for text in texts]
        columns[f"{side}_address"], columns[f"{side}_ip_version"] = texts, versions
        columns[f"{side}_port"] = connections[f"{side}_port"].to_pylist()
    is_ipv6 = [version == 6 for version in columns["src_ip_version"]]
    computed_ids = map(
        compute_community_id,
        *(packed_addresses["src"], columns["src_port"], packed_addresses["dst"], columns["dst_port"]),
        map(cache(get_protocol_number), columns["protocol"], is_ipv6, strict=True),
        strict=True,
    )
    logged_ids = _map_distinct(sanitize_text, connections["community_id"])
    return columns | {
        "community_id": [
            logged or computed for logged, computed in zip(logged_ids, computed_ids, strict=True)
        ],
        "uid": [uid and sanitize_text(uid) for uid in connections["uid"].to_pylist()],
    }


def _format_texts(columns: AlertColumns, buckets: list[int]) -> AlertColumns:
    """Return each alert's key, title and message. The values of its reasons become text."""
    keys, titles, messages = [], [], []
    bucket_texts = {bucket: format_iso_time(bucket)[:19] for bucket in set(buckets)}
    format_value = cache(_format_value)
    alerts = zip(
        *map(columns.__getitem__, ("src_address", "label", "count", "reasons")), buckets, strict=True
    )
    for source, label, count, reasons, bucket in alerts:
        pairs = []
        for reason in reasons:
            # A search index gives a field one type, and would reject "tcp" after 443.
            reason["value"] = value = format_value(reason["value"])
            pairs.append(f"{reason['feature']}={value}")
        title = f"{label} from {source}" if source else label
        summary = f"{title}: 1 flow" if count == 1 else f"{title}: {count} flows"
        keys.append(f"{source or '-'}|{label}|{bucket_texts[bucket]}Z")
        titles.append(title)
        messages.append(f"{summary} ({', '.join(pairs)})" if pairs else summary)
    return {"key": keys, "title": titles, "message": messages}


def _format_value(value: str | float | None) -> str:
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return "missing" if value is None else sanitize_text(value)
