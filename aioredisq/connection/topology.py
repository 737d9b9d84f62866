"""Where a queue's primary is, and when a write to it is safe. This base is a single server."""

from collections.abc import Callable, Sequence
from typing import Any

from aioredisq.connection.dialer import Dialer, Node, describe
from aioredisq.connection.faults import ErrorReply, Setback, error_from_reply
from aioredisq.connection.link import Link, pack

_REPLICA_WAIT = 1.0


def _pack_wait(wanted: int) -> bytes:
    return pack(("WAIT", wanted, int(_REPLICA_WAIT * 1000)))


async def send_and_wait(link: Link, command: bytes, wanted: int) -> tuple[Any, int | None]:
    """A command's reply and, unless WAIT failed, `count_replicas` after it, in one round trip."""
    reply, count = await link.send(command + _pack_wait(wanted), 2, _REPLICA_WAIT)
    return reply, None if isinstance(count, ErrorReply) else count


async def count_replicas(link: Link, wanted: int) -> int:
    """How many replicas have every write made on this link."""
    (count,) = await link.send(_pack_wait(wanted), blocks_for=_REPLICA_WAIT)
    if not isinstance(count, ErrorReply):
        return int(count)
    if "replica instances" in count.text:
        raise Setback("the server is no longer the primary")
    raise error_from_reply(count)


class Topology:
    mode = "standalone"  # of the seeds, in the words of HELLO
    primary_mode = "standalone"

    def __init__(self, dialer: Dialer, seeds: Sequence[Node]) -> None:
        self.dialer = dialer
        self.on_demoted: Callable[[Node], None] = lambda node: None
        self._seeds = seeds

    def __str__(self) -> str:
        """For logs and errors, so never a password."""
        return ",".join(map(describe, self._seeds))

    def known_primary(self, slot: int) -> Node | None:
        return self._seeds[0]

    async def find_primary(self, slot: int) -> Node:
        return self._seeds[0]

    async def primaries(self) -> list[Node]:
        return [self._seeds[0]]

    def doubt(self, setback: Setback) -> None:
        """A call failed, so what we know of the primaries may be out of date."""
        if setback.is_demotion:  # a managed service points the same address at the successor
            self.on_demoted(self._seeds[0])

    def needs_confirming(self, slot: int, min_replicas: int | None) -> bool:
        return bool(min_replicas)

    def replicas_in_step(self, node: Node) -> int:
        """How many replicas to wait for by default, or 0 if that is in doubt."""
        return 0

    async def confirm(
        self, link: Link, slot: int, min_replicas: int | None, count: int | None
    ) -> None:
        """Return once this link's writes would survive a failover, or raise `Setback`.

        `count` is how many replicas have them, if the caller has already waited.
        """
        assert min_replicas
        if count is None:
            count = await count_replicas(link, min_replicas)
        if count < min_replicas:
            raise Setback(f"{count} replicas have the write, and min_replicas is {min_replicas}")

    async def close(self) -> None:
        """End what runs in the background."""
