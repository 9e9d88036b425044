"""The web console, where analysts triage findings."""
