"""Conversion of attack verdicts to SIEM events."""
