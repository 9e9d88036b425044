"""Findings as files, a terminal table and an HTML report."""
