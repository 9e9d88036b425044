"""Feature matrices and their encoding for the engine."""
