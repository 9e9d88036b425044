"""The envelopes of log shippers, brokers and SIEMs. They apply to every layout, and may be nested."""

import re

from flowsift.schema.envelope import Envelope

# The first that contains a record is used.
SHIPPER_ENVELOPES = (
    Envelope("hits.hits[]"),  # Elasticsearch's search response
    Envelope("expected[]"),  # the output of Elastic's pipeline tests
    Envelope("logEvents[]"),  # CloudWatch subscriptions
    Envelope("events[]"),  # `aws logs get-log-events`
    Envelope("records[]"),  # Kafka's REST proxy, Azure Monitor
    Envelope("results[]", has_array_values=True),  # Splunk's search results
    Envelope("result", has_array_values=True),  # Splunk's export
    Envelope("_raw"),  # Splunk
    Envelope("_source"),  # Elasticsearch
    Envelope("event.original"),  # Elastic Agent, Logstash
    Envelope("event"),  # Splunk's HTTP Event Collector
    Envelope("message"),  # Filebeat, Vector, CloudWatch
    Envelope("@message"),  # CloudWatch Logs Insights
    Envelope("log"),  # Fluent Bit, Docker
    Envelope("json"),  # Filebeat's JSON parser
    Envelope("payload"),  # kcat, Kafka Connect
    Envelope("value"),  # Kafka's REST proxy
    Envelope("fields", has_array_values=True),  # Elasticsearch's `fields` option
)

# Objects of only these keys describe the stream, and contain no flow.
BULK_ACTIONS = frozenset({"index", "create"})  # Elasticsearch's bulk API; the value is an object
EXPORT_STATUS_KEYS = frozenset({"preview", "lastrow"})  # the last line of a Splunk export

# Zeek's Kafka writer nests each record under its log's name: {"conn": {"ts": ...}}.
TAG_COLUMN, TAGGED_RECORD_KEY = "_path", "ts"

SYSLOG_PREFIX = re.compile(
    r"""(?:\d{1,6}\ (?=<))?  # RFC 6587's octet count
    (?:
        <\d{1,3}>1(?:\ \S++){5}\ (?:-|(?:\[(?:[^\]\\\n]|\\.)*+\])++)\ \ufeff?  # RFC 5424
    |
        (?:<\d{1,3}>)?  # RFC 3164, and rsyslog's files, which have ISO 8601 times
        (?:[A-Z][a-z]{2}\ [\ \d]?\d\ \d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT[\d:.+Z-]++)
        (?:\ [\w.:-]++(?<!:))?(?:\ [\w./\[\]-]++:\ ?|(?:\ [\w./-]++)?\ (?=\{))(?:@cee:\ ?)?
    )""",
    re.VERBOSE,
)
