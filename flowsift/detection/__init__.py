"""Findings from canonical flows, without labels: aggregates, detectors and ranking."""
