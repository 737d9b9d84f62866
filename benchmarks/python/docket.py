"""pydocket."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from docket import Docket, Execution, Worker

from benchmarks.python.adapter import POLL, QUEUE, Adapter, Doc


class Pydocket(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async def handle(doc: Doc) -> Any:
            return await self.handler(doc)

        async with Docket(QUEUE, self.url) as self.docket:
            self.docket.register(handle)
            yield

    async def push(self, doc: Doc) -> Execution:
        return await self.docket.add("handle")(doc)

    async def push_many(self, docs: list[Doc]) -> list[Execution]:
        return await self.docket.add_many([self.docket.call("handle")(doc) for doc in docs])

    async def consume(self) -> None:
        # Its scheduler keeps the default pace: nothing here is delayed, so polling only costs.
        async with Worker(
            self.docket,
            concurrency=self.plan.concurrency,
            minimum_check_interval=timedelta(seconds=POLL),
        ) as worker:
            await worker.run_forever()

    async def result(self, ticket: Execution) -> Any:
        return await ticket.get_result()

    async def unfinished(self) -> int:
        async with self.docket.redis() as redis:
            return await redis.xlen(self.docket.stream_key)
