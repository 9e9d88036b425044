"""Network intrusion detection that learns from few labels."""

from flowsift.errors import FlowsiftError

# Lazy, so that `flowsift --help` does not import Numba.
lazy from flowsift.analysis.run import detect
lazy from flowsift.connections.reading import read_flows
lazy from flowsift.scoring.detector import load_detector as load

__all__ = ["FlowsiftError", "detect", "load", "read_flows"]
