"""SAQ. It has no bulk API, and polls for results."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import Redis
from saq import Job, Worker
from saq.queue.redis import RedisQueue

from benchmarks.python.adapter import POLL, QUEUE, Adapter, Doc

logging.getLogger("saq").setLevel(logging.ERROR)  # it warns whenever an idle worker stops


class Saq(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async with Redis.from_url(self.url, max_connections=1000) as redis:
            self.queue = RedisQueue(redis, QUEUE, max_concurrent_ops=100)
            yield

    async def push(self, doc: Doc) -> Job:
        return await self.queue.enqueue("handle", doc=doc)

    async def consume(self) -> None:
        async def handle(context: Any, doc: Doc) -> Any:
            return await self.handler(doc)

        await Worker(self.queue, [("handle", handle)], concurrency=self.plan.concurrency).start()

    async def result(self, ticket: Job) -> Any:
        # Not `apply`, which sleeps once more after it has the result.
        while not (job := await self.queue.job(ticket.key)).completed:  # noqa: ASYNC110
            await asyncio.sleep(POLL)
        return job.result

    async def unfinished(self) -> int:
        return await self.queue.count("incomplete")
