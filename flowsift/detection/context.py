"""Add what a conversation cannot know alone: its direction, its host's other traffic, and its peer's."""

from flowsift.detection.ports import PUBLIC_RESOLVERS

# Multicast and broadcast are discovery chatter, not contacts.
_IS_CONTACT = """NOT destination.is_multicast
    AND NOT (destination.is_local AND suffix(dst_ip, '.255') AND answered_count = 0 AND protocol <> 'tcp')"""
# The columns of `aggregates` that CREATE_NETWORK_TABLES and `classify_addresses` read.
NETWORK_COLUMNS = ("src_ip", "dst_ip", "protocol", "first_ms", "answered_count", "src_local", "dst_local")
# With `addresses`, these hold all that one source's conversations read about the other sources.
CREATE_NETWORK_TABLES = f"""
CREATE TABLE pairs AS SELECT src_ip, dst_ip, min(first_ms) AS pair_first_ms
    FROM aggregates JOIN addresses destination ON destination.address = dst_ip
    WHERE {_IS_CONTACT} GROUP BY ALL;
CREATE TABLE destinations AS
    SELECT dst_ip, count(*) AS client_count, min(pair_first_ms) AS destination_first_ms
    FROM pairs GROUP BY dst_ip;
CREATE TABLE totals AS SELECT min(first_ms) AS data_first_ms FROM aggregates
"""
# `examined` holds every conversation of some sources, or of all.
CONVERSATIONS_IN_CONTEXT = f"""
WITH directed AS (
    SELECT examined.* EXCLUDE (src_local, dst_local),
        CASE WHEN source.is_local THEN if(destination.is_local, 'internal', 'outbound')
             ELSE if(destination.is_local, 'inbound', 'external') END AS direction,
        -- An HTTP client that was given an address sends it as the host name.
        coalesce(dns_resolved, false)
            OR len(domains) > 0 AND NOT starts_with(domains[-1], dst_ip) AS has_name,
        -- Time and name services are periodic on every host, at the sizes and rates that their protocols set.
        coalesce(protocol = 'udp' AND (
            dst_port = 123 AND src_bytes <= 400 * flow_count AND (interval >= 12 OR cycle_count < 200)
            OR dst_port IN (67, 68, 137, 138, 546, 547) AND destination.is_local
            OR dst_port = 53 AND (destination.is_local OR dst_ip IN {PUBLIC_RESOLVERS})
        ), false) AS is_infrastructure
    FROM examined
    JOIN addresses source ON source.address = src_ip
    JOIN addresses destination ON destination.address = dst_ip
    WHERE {_IS_CONTACT}
), hosts AS (
    SELECT src_ip,
        greatest(sum(flow_count) FILTER (NOT is_infrastructure), 1) AS host_flow_count,
        (max(last_ms) - min(first_ms)) / 1000 AS host_span,
        -- A sensor that sees one direction only makes every connection look unanswered.
        bool_or(answered_count > 0) OR NOT bool_or(probe_count < flow_count / 2 AND protocol = 'tcp'
            AND burst_packets = 0) AS sees_replies,
        bool_or(service IS NOT NULL) AS sees_services,
        bool_or(dns_resolved) AS sees_dns, bool_or(has_name) AS sees_names,
        count(DISTINCT dst_ip) FILTER (dst_port = 53 AND answered_count > 0) AS resolver_count
    FROM directed GROUP BY src_ip
)
SELECT directed.*, hosts.* EXCLUDE src_ip,
    -- Without a DNS log, the sign is HTTP or TLS that names no server. A connection that was open before
    -- the data began had its lookup before then, too.
    coalesce(NOT has_name AND direction = 'outbound' AND dst_port <> 53 AND if(sees_dns,
        NOT dns_resolved AND (flow_count >= 8 OR first_ms > (SELECT data_first_ms FROM totals) + 60000),
        (sees_names OR len(domains) > 0) AND service IN ('http', 'ssl', 'tls')), false) AS is_unresolved,
    indicator, client_count,
    (destination_first_ms - (SELECT data_first_ms FROM totals)) / 1000 AS destination_delay,
    -- ICMP errors and stray resets that answer the other side's probes.
    coalesce(pair_first_ms <= first_ms
        AND (protocol LIKE '%icmp' OR failed_count + answered_count = 0), false) AS is_reply
FROM directed
JOIN hosts USING (src_ip)
JOIN destinations USING (dst_ip)
LEFT JOIN indicator_matches USING (conversation_id)
LEFT JOIN pairs reverse ON reverse.src_ip = directed.dst_ip AND reverse.dst_ip = directed.src_ip
"""
