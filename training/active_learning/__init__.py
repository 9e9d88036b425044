"""Select the flows to label. Start at `session.LabellingSession`, which takes a `LabellingRequest`.

`candidates` reads the flows, `pool` samples them, `learner` applies a `query_strategy` to the pool, and
`export` formats the selected flows as queue rows.
"""
