"""The workload driver for Python, and an adapter for each contender."""
