"""BullMQ for Python. It cannot wait for a job, so callers listen to the queue's events."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from bullmq import Job, Queue, QueueEvents, Worker

from benchmarks.python.adapter import QUEUE, Adapter, Doc


class BullMQ(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.options = {"connection": self.url}
        self.queue = Queue(QUEUE, self.options)
        self.results: dict[str, asyncio.Future[Any]] = defaultdict(asyncio.Future)
        events = QueueEvents(
            QUEUE, {**self.options, "lastEventId": "0", "autorun": self.plan.shape == "call"}
        )
        events.on("completed", self.on_completed)
        yield
        await events.close()
        await self.queue.close()

    def on_completed(self, event: dict[str, Any], event_id: str) -> None:
        self.results[event["jobId"]].set_result(event["returnvalue"])

    async def push(self, doc: Doc) -> Job:
        return await self.queue.add("handle", doc)

    async def push_many(self, docs: list[Doc]) -> list[Job]:
        return await self.queue.addBulk([{"name": "handle", "data": doc} for doc in docs])

    async def consume(self) -> None:
        options = {**self.options, "concurrency": self.plan.concurrency}
        worker = Worker(QUEUE, lambda job, token: self.handler(job.data), options)
        try:
            await asyncio.Future()
        finally:
            await worker.close(force=True)

    async def result(self, ticket: Job) -> Any:
        return (await Job.fromId(self.queue, ticket.id)).returnvalue

    async def call(self, doc: Doc) -> Any:
        return await self.results[(await self.push(doc)).id]

    async def unfinished(self) -> int:
        return await self.queue.getJobCountByTypes("waiting", "active", "failed")
