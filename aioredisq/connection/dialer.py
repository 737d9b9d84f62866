"""How to reach and log in to a server, wherever it is."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeAlias

from redis.asyncio.connection import AbstractConnection, SSLConnection
from redis.asyncio.sentinel import SentinelManagedConnection

from aioredisq.connection.link import CONNECT_TIMEOUT, Link
from aioredisq.errors import ConfigurationError

Node: TypeAlias = tuple[str, int]
"""A host and port, or a unix socket's path and 0."""

# Of a client's settings, those that say how to reach and log in to a server. The rest (retries,
# timeouts, decoding, protocol) describe how it runs commands, which we do our own way.
_BORROWED = {
    "client_name",
    "credential_provider",
    "db",
    "password",
    "path",
    "redis_connect_func",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_type",
    "username",
}


def describe(node: Node) -> str:
    host, port = node
    if not port:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parameters_of(connection_class: type[AbstractConnection]) -> frozenset[str]:
    """The keywords that a connection class takes, its bases' included."""
    signatures = (inspect.signature(cls.__init__) for cls in connection_class.__mro__)  # type: ignore[misc]
    return frozenset(name for signature in signatures for name in signature.parameters)


class _KnownPrimary:
    """Stands in for the pool that a Sentinel client's connection asks where to connect."""

    is_master = True
    check_connection = False

    def __init__(self, node: Node) -> None:
        self._node = node

    async def get_master_address(self) -> Node:
        return self._node


class Dialer:
    def __init__(self, connection_class: type[AbstractConnection], settings: Mapping[str, Any]):
        self._connection_class = connection_class
        # A user's subclass may take settings of its own, such as an SSL context.
        borrowed = _BORROWED | (parameters_of(connection_class) - parameters_of(SSLConnection))
        self._settings = {
            **{k: v for k, v in settings.items() if k in borrowed or k.startswith("ssl_")},
            "socket_connect_timeout": max(
                settings.get("socket_connect_timeout") or 0, CONNECT_TIMEOUT
            ),
            "protocol": 2,
            "driver_info": None,
        }

    async def open(self, node: Node) -> Link:
        settings = dict(self._settings)
        if "path" not in settings:
            settings["host"], settings["port"] = node
        if issubclass(self._connection_class, SentinelManagedConnection):
            settings["connection_pool"] = _KnownPrimary(node)
        connection = self._connection_class(**settings)
        if isinstance(connection, SSLConnection):
            try:
                connection.ssl_context.get()
            except OSError as error:  # while connecting, this would pass for a network fault
                raise ConfigurationError(
                    f"a TLS certificate, key or authority file cannot be loaded: {error}"
                ) from None
        link = await Link.open(connection)
        link.node = node
        return link
