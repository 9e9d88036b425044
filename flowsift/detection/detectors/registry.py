"""The detectors, in the order in which they claim conversations."""

from flowsift.detection.detectors import (
    beacon,
    brute_force,
    flood,
    host_sweep,
    indicator,
    large_upload,
    long_connection,
    model,
    port_scan,
)
from flowsift.detection.detectors.specification import BehaviorDetector

DETECTORS: frozendict[str, BehaviorDetector] = frozendict(
    (module.DETECTOR.finding_type, module.DETECTOR)
    for module in (
        flood,
        port_scan,
        host_sweep,
        brute_force,
        beacon,
        long_connection,
        large_upload,
        indicator,
        model,
    )
)
