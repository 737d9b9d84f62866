"""streaq. One class is both its client and its worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from streaq import Worker

from benchmarks.python.adapter import POLL, QUEUE, Adapter, Doc


class Streaq(Adapter):
    def build(self) -> tuple[Worker, Any]:
        worker = Worker(
            self.url, queue_name=QUEUE, concurrency=self.plan.concurrency, handle_signals=False
        )
        return worker, worker.task(name="handle", silent=True)(self.handler)

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.client, self.task = self.build()
        self.worker, _ = self.build()
        async with self.client:
            yield

    async def push(self, doc: Doc) -> Any:
        return await self.task.enqueue(doc)

    async def push_many(self, docs: list[Doc]) -> list[Any]:
        tasks = [self.task.enqueue(doc) for doc in docs]
        await self.client.enqueue_many(tasks)
        return tasks

    async def consume(self) -> None:
        await self.worker.run_async()

    async def result(self, ticket: Any) -> Any:
        # Not `ticket.result()`, which takes 100 ms to close its subscription.
        key = self.client.results_key + ticket.id
        while not (stored := await self.client.redis.get(key)):  # noqa: ASYNC110
            await asyncio.sleep(POLL)
        return (await self.client.deserialize(stored))["r"]

    async def unfinished(self) -> int:
        return await self.client.queue_size()
