"""aioredisq beside its peers, in one run on one Redis. docs/performance.md has the method."""
