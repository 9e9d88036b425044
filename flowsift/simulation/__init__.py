"""Simulated traffic for the demo and tests."""
