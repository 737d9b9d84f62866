"""Where a queue's primary is, and when a write to it is safe. This base is a single server."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from redis.asyncio.connection import AbstractConnection

from aioredisq.connection.faults import ErrorReply, Setback, error_from_reply
from aioredisq.connection.link import CONNECT_TIMEOUT, Link, pack

Node: TypeAlias = tuple[str, int]

_REPLICA_WAIT = 1.0

# Of a client's settings, those that say how to reach and log in to a server. The rest (retries,
# timeouts, decoding, protocol) describe how it runs commands, which we do our own way.
_KEPT_SETTINGS = {
    "client_name",
    "credential_provider",
    "db",
    "host",
    "password",
    "path",
    "port",
    "redis_connect_func",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_type",
    "username",
}


def link_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    kept = {k: v for k, v in settings.items() if k in _KEPT_SETTINGS or k.startswith("ssl_")}
    return {"socket_connect_timeout": CONNECT_TIMEOUT, **kept, "protocol": 2, "driver_info": None}


async def count_replicas(link: Link, wanted: int, within: float = _REPLICA_WAIT) -> int:
    """How many replicas have every write made on this link."""
    (count,) = await link.send(pack(("WAIT", wanted, int(within * 1000))), blocks_for=within)
    if isinstance(count, ErrorReply):
        raise error_from_reply(count)
    return int(count)


class Topology:
    mode = "standalone"

    def __init__(self, connection_class: type[AbstractConnection], settings: Mapping[str, Any]):
        self._connection_class = connection_class
        self._settings = link_settings(settings)
        self._node: Node = (
            settings.get("path") or settings.get("host", "localhost"),
            settings.get("port", 6379),
        )
        self.on_demoted: Callable[[Node], None] = lambda node: None

    def __str__(self) -> str:
        """For logs and errors, so never a password."""
        return self._settings.get("path") or f"{self._node[0]}:{self._node[1]}"

    def known_primary(self, slot: int) -> Node | None:
        return self._node

    async def find_primary(self, slot: int) -> Node:
        return self._node

    def doubt(self, slot: int) -> None:
        """A call to this slot's primary failed, so what we know may be out of date."""

    def connection_to(self, node: Node) -> AbstractConnection:
        return self._connection_class(**self._settings)

    def needs_confirming(self, slot: int, min_replicas: int | None) -> bool:
        return bool(min_replicas)

    async def confirm(self, link: Link, slot: int, min_replicas: int | None) -> None:
        """Return once this link's writes would survive a failover, or raise `Setback`."""
        if min_replicas and (count := await count_replicas(link, min_replicas)) < min_replicas:
            raise Setback(f"{count} replicas have the write, and min_replicas is {min_replicas}")

    async def close(self) -> None:
        """End what runs in the background."""
