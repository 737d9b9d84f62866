"""One engine behind every way of consuming.

A `Consumer` is one member of a queue. Its `Lanes` carry settlements out and claims in, its
`Holdings` track what it has claimed, and its `Heartbeat` keeps the lease and reaps others.
`Taker`s (loops, receivers and handler pools) say how many documents they could use, and take them.
"""
