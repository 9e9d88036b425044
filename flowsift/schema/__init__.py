"""The data model: layouts, flow batches and their validation, value parsing and the canonical schema."""
