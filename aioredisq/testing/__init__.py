"""Help for testing code that uses aioredisq."""

from aioredisq.testing.server import RedisServer

__all__ = ["RedisServer"]
