"""What we check of a server before we trust it with documents."""

import logging
import re
from typing import Any

from aioredisq.connection.faults import ErrorReply, Setback, error_from_reply
from aioredisq.connection.link import Link, pack
from aioredisq.errors import AccessDenied, ConfigurationError

logger = logging.getLogger("aioredisq")

_NEEDED = "aioredisq needs Redis 7.0, Valkey 7.2 or later"
_URL_FOR_MODE = {
    "standalone": "redis://host:port",
    "cluster": "redis+cluster://host:port",
    "sentinel": "redis+sentinel://host:port/service",
}


def pairs_to_dict(reply: list[Any]) -> dict[Any, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


async def read_info(link: Link, *sections: str) -> dict[str, str] | None:
    """None if INFO is denied or disabled."""
    (reply,) = await link.send(pack(("INFO", *sections)))
    if isinstance(reply, ErrorReply):
        if reply.code in ("NOPERM", "ERR"):
            return None
        raise error_from_reply(reply)
    lines = reply.decode(errors="replace").splitlines()
    return dict(line.split(":", 1) for line in lines if ":" in line)


def unsafe_eviction_policy(info: dict[str, str]) -> str | None:
    """The server's policy, if that may evict keys with no TTL."""
    policy = info.get("maxmemory_policy", "")
    return policy if info.get("maxmemory", "0") != "0" and policy.startswith("allkeys") else None


def streaming_replicas(info: dict[str, str]) -> int:
    """How many replicas follow a primary now, by its INFO. Each reports to it once a second."""
    lags = (re.search(r"state=online,.*lag=(\d+)", value) for value in info.values())
    return sum(int(lag[1]) <= 2 for lag in lags if lag)


async def check_kind(
    link: Link, expected_mode: str, *, has_worked: bool = False
) -> dict[bytes, Any]:
    """Refuse a server that is too old, or is not what the URL takes it for. Returns its HELLO."""
    try:
        (hello,) = await link.send(pack(("HELLO", 2)))
    except Setback as setback:
        if has_worked:
            raise
        hint = "check whether the server expects TLS or a client certificate"
        raise Setback(f"{setback}, before any answer: {hint}") from None
    if isinstance(hello, ErrorReply):
        if "unknown command" in hello.text:
            raise ConfigurationError(f"the server is too old: {_NEEDED}")
        if hello.code == "NOAUTH":
            option = " (sentinel_password= in a URL)" if expected_mode == "sentinel" else ""
            raise AccessDenied(f"Redis needs a password{option}, and none was given")
        raise error_from_reply(hello)
    server = pairs_to_dict(hello)
    version, mode = server[b"version"].decode(), server[b"mode"].decode()
    if int(version.partition(".")[0]) < 7:
        raise ConfigurationError(f"the server is version {version}: {_NEEDED}")
    if mode != expected_mode:
        raise ConfigurationError(
            f"the server runs in {mode} mode: connect with {_URL_FOR_MODE.get(mode, mode)}"
        )
    return server


class Handshake:
    """Checks each new link to one deployment, whose nodes run in `mode`."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._has_worked = self._has_warned = False

    async def check(self, link: Link) -> None:
        hello = await check_kind(link, self._mode, has_worked=self._has_worked)
        self._has_worked = True
        if hello[b"role"] == b"replica":
            raise Setback("the server is a replica, not a primary")
        if (info := await read_info(link, "memory", "server")) is not None:
            link.run_id = info.get("run_id", "")
            link.eviction_policy = unsafe_eviction_policy(info)
        elif not self._has_warned:
            self._has_warned = True
            logger.warning("INFO is denied, so Redis's eviction policy cannot be checked")
