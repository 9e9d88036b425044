"""Run the detectors over the `conversations` table, so that each behaviour becomes one candidate."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
lazy import duckdb

from flowsift.detection.candidates import build_candidates_query
from flowsift.detection.detectors.registry import DETECTORS
from flowsift.detection.detectors.specification import BehaviorDetector

# Given src_ip, dst_ip, dst_port, domains, finding_type and predicted_class, returns the rows to hide.
type AllowlistMatcher = Callable[[pa.Table], np.ndarray]

SAMPLE_COUNT = 5
FAN_OUT_POINT_COUNT = 21

_CHANNEL_TYPES = tuple(name for name, detector in DETECTORS.items() if detector.is_channel_detector)
# An indicator match absorbs the behaviours of its channel. Otherwise the best score takes the channel.
_ABSORB_WEAKER_SIGNS = f"""
CREATE OR REPLACE TABLE absorbed AS
WITH listed AS (
    SELECT channel_id::VARCHAR AS group_key, min(selected.group_key) AS indicator_key
    FROM selected JOIN conversations USING (conversation_id) WHERE finding_type = 'indicator' GROUP BY ALL
), ranked AS (
    SELECT finding_type, group_key, score,
        if(indicator_key IS NULL, first(finding_type) OVER channel, 'indicator') AS winner_type,
        coalesce(indicator_key, group_key) AS winner_key
    FROM candidates LEFT JOIN listed USING (group_key) WHERE finding_type IN {_CHANNEL_TYPES}
    WINDOW channel AS (PARTITION BY group_key ORDER BY score DESC, finding_type)
)
SELECT * FROM ranked WHERE finding_type <> winner_type;
DELETE FROM candidates WHERE (finding_type, group_key) IN (SELECT (finding_type, group_key) FROM absorbed);
"""
_CLAIM_REPORTED = """
INSERT INTO claimed SELECT conversation_id FROM selected SEMI JOIN candidates USING (finding_type, group_key)
"""


def _select_most_frequent(column: str) -> str:
    return f"""(
        SELECT finding_type, group_key, arg_min(value, (-flow_count, value), {SAMPLE_COUNT}) AS values
        FROM (SELECT finding_type, group_key, {column} AS value, sum(flow_count) AS flow_count
              FROM members WHERE {column} IS NOT NULL GROUP BY ALL)
        GROUP BY ALL)"""


DETAILS = f"""
WITH members AS MATERIALIZED (
    SELECT finding_type, group_key, conversation_id, src_ip, dst_ip, dst_port, protocol, flow_count, first_ms,
        domains, flow_id, other_flow_id, sample_times
    FROM selected SEMI JOIN candidates USING (finding_type, group_key)
    JOIN conversations USING (conversation_id)
), samples AS (
    SELECT finding_type, group_key,
        -- A channel keeps the id of its first conversation as it spreads, and whichever sign is strongest.
        if(finding_type IN {_CHANNEL_TYPES} AND NOT starts_with(group_key, 'peers'),
           arg_min(concat_ws(' ', 'channel', src_ip, dst_ip, dst_port, protocol),
                   (first_ms, dst_ip, dst_port)) FILTER (finding_type IN {_CHANNEL_TYPES}),
           concat_ws(' ', finding_type, group_key)) AS identity,
        list_sort(list_distinct(flatten(list(domains) FILTER (len(domains) > 0))))[:20] AS domains,
        list_sort(list_distinct(min(flow_id, {SAMPLE_COUNT}) || [max(other_flow_id)]))
            AS sample_flow_ids,
        arg_max(sample_times, (flow_count, conversation_id)) FILTER (len(sample_times) > 0) AS times,
        quantile_disc(first_ms, {np.linspace(0, 1, FAN_OUT_POINT_COUNT).round(3).tolist()}) AS first_times
    FROM members GROUP BY finding_type, group_key
), other_signs AS (
    SELECT winner_type AS finding_type, winner_key AS group_key,
        list_sort(list(DISTINCT absorbed.finding_type)) AS other_signs, max(score) AS absorbed_score
    FROM absorbed GROUP BY ALL
)
SELECT candidates.* REPLACE (greatest(score, absorbed_score) AS score), sha256(identity)[:20] AS id,
    coalesce(domains, []) AS domains, coalesce(other_signs, []) AS other_signs, sample_flow_ids,
    sources.values AS top_sources, destinations.values AS top_destinations, ports.values AS top_ports,
    [(times[i] - times[i - 1]) / 1000 FOR i IN range(2, len(times) + 1)] AS recent_intervals,
    if(conversation_count >= 10, [(first_time - first_ms) / 1000 FOR first_time IN first_times], NULL)
        AS fan_out_times
FROM candidates JOIN samples USING (finding_type, group_key)
LEFT JOIN other_signs USING (finding_type, group_key)
LEFT JOIN {_select_most_frequent("src_ip")} sources USING (finding_type, group_key)
LEFT JOIN {_select_most_frequent("dst_ip")} destinations USING (finding_type, group_key)
LEFT JOIN {_select_most_frequent("dst_port")} ports USING (finding_type, group_key)
"""


def select_candidates(
    engine: duckdb.DuckDBPyConnection, match_allowlist: AllowlistMatcher | None = None
) -> pa.Table:
    """Return the candidates with their details. The table `selected` then holds their conversations."""
    engine.execute("""
        CREATE OR REPLACE TABLE selected (finding_type VARCHAR, group_key VARCHAR, conversation_id UBIGINT);
        CREATE OR REPLACE TABLE claimed (conversation_id UBIGINT);
        CREATE OR REPLACE VIEW unclaimed AS FROM conversations ANTI JOIN claimed USING (conversation_id);
    """)
    *behaviors, model = DETECTORS.values()
    for detector in behaviors:
        _select_conversations(engine, detector, match_allowlist)
    engine.execute(f"CREATE OR REPLACE TABLE candidates AS {build_candidates_query(behaviors)}")
    engine.execute(_ABSORB_WEAKER_SIGNS)
    engine.execute(_CLAIM_REPORTED)
    if _select_conversations(engine, model, match_allowlist):
        engine.execute(f"INSERT INTO candidates {build_candidates_query([model])}")
    return engine.sql(DETAILS).to_arrow_table()


def list_members(engine: duckdb.DuckDBPyConnection, candidates: pa.Table) -> pa.Table:
    """Return the conversations of the last `select_candidates` result, sorted by `finding_id`."""
    engine.register("reported", candidates.select(["id", "finding_type", "group_key"]))
    return engine.sql("""
        SELECT id AS finding_id, src_ip, dst_ip, dst_port, protocol, last_ms, finding_type, domains
        FROM selected JOIN reported USING (finding_type, group_key) JOIN conversations USING (conversation_id)
        ORDER BY id
    """).to_arrow_table()


def _select_conversations(
    engine: duckdb.DuckDBPyConnection, detector: BehaviorDetector, match_allowlist: AllowlistMatcher | None
) -> int:
    """Add the detector's conversations to `selected`, and return their count."""
    engine.execute(f"""CREATE OR REPLACE TABLE matches AS
        SELECT '{detector.finding_type}' AS finding_type, group_key, conversation_id
        FROM ({detector.selection})""")
    if detector.claims_conversations:  # also allowed ones, or an allowed scan would return as beacons
        engine.execute("INSERT INTO claimed SELECT conversation_id FROM matches")
    if match_allowlist:
        matches = engine.sql("""
            SELECT conversation_id, src_ip, dst_ip, dst_port, domains, finding_type, predicted_class
            FROM matches JOIN conversations USING (conversation_id)
        """).to_arrow_table()
        engine.register("allowed", matches.filter(pa.array(match_allowlist(matches), pa.bool_())))
        engine.execute("DELETE FROM matches WHERE conversation_id IN (SELECT conversation_id FROM allowed)")
    return engine.execute("INSERT INTO selected FROM matches").fetchall()[0][0]
