"""Links that serve one purpose, opened as they are needed."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable

from aioredisq.connection.dialer import Node
from aioredisq.connection.faults import Setback
from aioredisq.connection.link import Link
from aioredisq.tasks import cancel_and_wait, spawn


class Pool:
    """Up to `size` links to each node. When all are busy, callers share the least busy."""

    def __init__(self, size: int, open_link: Callable[[Node], Awaitable[Link]]) -> None:
        self._size = size
        self._open_link = open_link
        self._links: defaultdict[Node, list[Link]] = defaultdict(list)
        self._opening: dict[Node, asyncio.Task[Link]] = {}

    def idle_link(self, node: Node) -> Link | None:
        for link in self._links[node]:
            if link.is_open and not link.pending:
                return link
        return None

    async def link(self, node: Node) -> Link:
        links = self._links[node] = [link for link in self._links[node] if link.is_open]
        least_busy = min(links, key=lambda link: len(link.pending), default=None)
        if least_busy and (not least_busy.pending or len(links) >= self._size):
            return least_busy
        if node not in self._opening:
            opening = self._opening[node] = spawn(self._open(node), "connect")
            opening.add_done_callback(lambda task: self._opened(node, task))
        await asyncio.wait([opening := self._opening[node]])
        if opening.cancelled():
            raise Setback("the connection was given up before it opened")
        return opening.result()

    async def _open(self, node: Node) -> Link:
        link = await self._open_link(node)
        self._links[node].append(link)
        return link

    def _opened(self, node: Node, task: "asyncio.Task[Link]") -> None:
        del self._opening[node]
        if not task.cancelled():
            task.exception()  # its callers may all have left

    def drop(self, node: Node, reason: str) -> None:
        if opening := self._opening.get(node):
            opening.cancel()
        for link in self._links.pop(node, ()):
            link.close(reason)

    async def close(self) -> None:
        await cancel_and_wait(*self._opening.values())
        links = [link for links in self._links.values() for link in links]
        self._links.clear()
        for link in links:
            link.close()
        if links:
            await asyncio.wait([link.closed for link in links], timeout=1)
