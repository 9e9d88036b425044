"""Self-contained HTML reports, for evaluations and experiments alike."""
