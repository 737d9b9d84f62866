"""The pytest plugin. It does nothing until a test asks for one of its fixtures."""

from collections.abc import Iterator

import pytest
from redis import Redis

from aioredisq.testing.isolation import redirect
from aioredisq.testing.server import RedisServer


@pytest.fixture(scope="session")
def aioredisq_server() -> Iterator[RedisServer]:
    """The server behind `redis_url`. Each xdist worker starts its own."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(aioredisq_server: RedisServer) -> Iterator[str]:
    """The URL of an empty Redis. For this test it is `$REDIS_URL`, and every `Queue`, `Sidekiq`
    and `Resque` uses it, whatever its own address. Queues are closed when the test ends."""
    aioredisq_server.start()  # an earlier test may have stopped it
    with Redis.from_url(aioredisq_server.url) as client:
        client.flushall()
    with redirect(aioredisq_server.url):
        yield aioredisq_server.url
