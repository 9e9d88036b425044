"""Signals that several detectors weigh."""

from flowsift.detection.detectors.specification import Signal, scale_logarithmically

# What makes a destination suspicious, whether it is contacted often, for long, or with much data.
DESTINATION_SIGNALS = (
    Signal(
        "the port is unusual for client traffic",
        2.2,
        "port_rarity * (direction IN ('outbound', 'external'))::INT",
    ),
    Signal("the sensor recognised no protocol on a well-known port", 1.2, "is_protocol_unrecognized"),
    Signal("it was contacted by address, with no DNS lookup or server name", 1.4, "is_unresolved"),
    Signal("the address came from a DNS lookup or has a name", -0.4, "has_name"),
    Signal(
        "many other hosts use the destination",
        -2.5,
        scale_logarithmically("if(direction = 'inbound', 0, client_count)", 2, 15),
    ),
    Signal(
        "the destination first appeared late in the data",
        0.4,
        scale_logarithmically("destination_delay", 86_400, 259_200),
    ),
    Signal("both ends are local", -3.5, "direction = 'internal'"),
    Signal("neither end is local", -0.7, "direction = 'external'"),
)
# A local host that probes or guesses is a lead. The Internet does so to every address, all day.
PROBING_SIGNALS = (
    Signal("the source is a local host", 4.0, "direction IN ('internal', 'outbound')"),
    Signal("neither end is local", 2.0, "direction = 'external'"),
)
# Keys a finding by its source, except that all outside sources share one.
SOURCE_OR_BACKGROUND = "if(direction = 'inbound', 'inbound', src_ip)"
