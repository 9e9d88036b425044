"""One module per feature. Each has a `router` with its pages and its part of the JSON API."""
