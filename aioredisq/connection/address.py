"""From a URL or a user's client to a topology."""

import os
from collections.abc import Hashable
from typing import TypeAlias

from redis.asyncio import Connection, Redis, RedisCluster
from redis.asyncio.connection import parse_url

from aioredisq.connection.topology import Topology

Client: TypeAlias = Redis | RedisCluster

DEFAULT_URL = "redis://localhost:6379"


class Address:
    """Where Redis is. `$REDIS_URL` is read at each connect, so it may be set after import."""

    def __init__(self, url: str | None, client: Client | None) -> None:
        if url is not None and client is not None:
            raise ValueError("give url= or redis=, not both")
        if client is not None and not isinstance(client, Redis | RedisCluster):
            raise TypeError(f"redis= takes a redis.asyncio client, not {type(client).__name__}")
        self._url = url
        self._client = client
        if url is not None:
            self.topology()  # refuses a bad URL now

    @property
    def identity(self) -> Hashable:
        """Addresses with the same identity share their connections."""
        return self._resolved_url() if self._client is None else self._client

    def topology(self) -> Topology:
        if isinstance(self._client, Redis):
            pool = self._client.connection_pool
            return Topology(pool.connection_class, pool.connection_kwargs)
        settings = dict(parse_url(self._resolved_url()))
        return Topology(settings.pop("connection_class", Connection), settings)  # type: ignore[arg-type]

    def _resolved_url(self) -> str:
        return self._url or os.environ.get("REDIS_URL") or DEFAULT_URL
