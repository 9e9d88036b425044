"""The types of finding, for code that validates a name without loading the detectors."""

from typing import Literal

FindingType = Literal[
    "port_scan",
    "host_sweep",
    "brute_force",
    "beacon",
    "long_connection",
    "flood",
    "large_upload",
    "indicator",
    "model",
]
