"""Checking that a deployment is set up to keep documents."""

import asyncio
from dataclasses import dataclass, replace
from typing import Literal

from aioredisq.connection.address import Address, Client
from aioredisq.connection.dialer import Node, describe
from aioredisq.connection.endpoint import Endpoint, Hold
from aioredisq.connection.faults import Setback
from aioredisq.connection.handshake import read_info, streaming_replicas, unsafe_eviction_policy
from aioredisq.connection.link import Link
from aioredisq.errors import AccessDenied, QueueError
from aioredisq.store.keys import check_prefix
from aioredisq.store.permissions import denied_commands


@dataclass(frozen=True, slots=True)
class Finding:
    """One check's outcome. At "error" queues will not work; at "warning" they could lose data."""

    name: str
    level: Literal["ok", "warning", "error"]
    message: str


async def check_server(
    *, url: str | None = None, redis: Client | None = None, prefix: str = "aioredisq"
) -> list[Finding]:
    """Check each primary's version, eviction, persistence, replicas and permissions, in that order.

    It writes nothing. A server that cannot be reached or used gets one error, named "connection".
    Where there are several primaries, each message starts with its primary's address.
    """
    check_prefix(prefix)
    hold = Hold(Address(url, redis))
    endpoint = hold.endpoint
    try:
        nodes = await endpoint.topology.primaries()
        reports = await asyncio.gather(*(_check_node(endpoint, node, prefix) for node in nodes))
    except (QueueError, Setback) as error:
        return [Finding("connection", "error", f"{endpoint.topology}: {error}")]
    finally:
        await hold.aclose()
    return [
        replace(finding, message=f"{describe(node)}: {finding.message}")
        if len(nodes) > 1 or finding.name == "connection"
        else finding
        for node, findings in zip(nodes, reports, strict=True)
        for finding in findings
    ]


async def _check_node(endpoint: Endpoint, node: Node, prefix: str) -> list[Finding]:
    try:
        link = await endpoint.commands.link(node)
        info = await read_info(link, "default")
        permissions = await _check_permissions(link, prefix)
    except (QueueError, Setback) as error:
        return [Finding("connection", "error", str(error))]
    if info is None:
        names = ("eviction", "persistence", "replicas")
        unknown = [Finding(name, "warning", "not checked: INFO is denied") for name in names]
        return [Finding("version", "ok", "7.0 or later"), *unknown, permissions]
    can_fail_over = endpoint.topology.mode != "standalone"
    return [
        _check_version(info),
        _check_eviction(info),
        _check_persistence(info),
        _check_replicas(info, can_fail_over),
        permissions,
    ]


def _check_version(info: dict[str, str]) -> Finding:
    """Connecting has already refused one that is too old."""
    product = "valkey" if "valkey_version" in info else "redis"
    return Finding("version", "ok", f"{product.title()} {info.get(f'{product}_version')}")


def _check_eviction(info: dict[str, str]) -> Finding:
    if policy := unsafe_eviction_policy(info):
        message = f"maxmemory-policy {policy} can evict a whole queue: set it to noeviction"
        return Finding("eviction", "error", message)
    if info.get("maxmemory", "0") == "0":
        return Finding("eviction", "ok", "no memory limit, so nothing is evicted")
    return Finding("eviction", "ok", f"maxmemory-policy {info['maxmemory_policy']} spares queues")


def _check_persistence(info: dict[str, str]) -> Finding:
    if info.get("aof_enabled") != "1":
        message = "a restart loses all that was written since the last snapshot: set appendonly yes"
        return Finding("persistence", "warning", message)
    if info.get("aof_last_write_status", "ok") != "ok":
        return Finding("persistence", "error", "the append-only file cannot be written")
    return Finding("persistence", "ok", "the append-only file is on")


def _check_replicas(info: dict[str, str], can_fail_over: bool) -> Finding:
    count = streaming_replicas(info)
    if not count:
        level: Literal["ok", "warning"] = "warning" if can_fail_over else "ok"
        return Finding("replicas", level, "none, so writes would not survive this server's loss")
    if can_fail_over:
        return Finding("replicas", "ok", f"{count} in step")
    return Finding("replicas", "ok", f"{count} in step; pushes wait for one with min_replicas=1")


async def _check_permissions(link: Link, prefix: str) -> Finding:
    try:
        denied = await denied_commands(link, prefix)
    except AccessDenied as error:
        return Finding("permissions", "error", str(error))
    if not denied:
        return Finding("permissions", "ok", "every command that queues use is allowed")
    message = f"denied on the keys or channels {prefix}:*: {', '.join(denied)}"
    return Finding("permissions", "error", message)
