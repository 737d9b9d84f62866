"""Counting many queues again and again, over connections that stay open."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

from aioredisq import Counts, Queue
from aioredisq.cli.arguments import Server


class Census:
    """Of the queues in `names` or, with none, of whichever exist at each reading."""

    def __init__(self, server: Server, names: Sequence[str] = ()) -> None:
        self._server = server
        self._names = names
        self._queues: dict[str, Queue[Any, Any]] = {}

    async def take(self) -> dict[str, Counts]:
        names = self._names or await self._server.names()
        self._queues |= {it: self._server.queue(it) for it in names if it not in self._queues}
        counts = await asyncio.gather(*(self._queues[name].counts() for name in names))
        return dict(zip(names, counts, strict=True))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for queue in self._queues.values():
            await queue.aclose()
