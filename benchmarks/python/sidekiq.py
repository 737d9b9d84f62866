"""aioredisq as a client of Sidekiq, and as the feed of a queue."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import Redis

from aioredisq import Queue
from aioredisq.interop import Job, Sidekiq
from benchmarks.python.adapter import QUEUE, Adapter, Doc


class AsSidekiq(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.sidekiq = Sidekiq(url=self.url)
        self.queue = Queue(QUEUE, Job, url=self.url)
        self.redis = Redis.from_url(self.url)
        async with self.sidekiq, self.queue, self.redis:
            yield

    async def push(self, doc: Doc) -> str:
        return await self.sidekiq.push("BenchWorker", doc, queue=QUEUE)

    async def push_many(self, docs: list[Doc]) -> list[str]:
        return await self.sidekiq.push_many("BenchWorker", ([doc] for doc in docs), queue=QUEUE)

    async def consume(self) -> None:
        await self.sidekiq.feed(self.queue, source=QUEUE, key=lambda job: job.args[0]["account"])

    async def result(self, ticket: str) -> Any:
        return await self.queue.wait_for(ticket, allow_unknown=True)

    async def unfinished(self) -> int:
        return await self.redis.llen(f"queue:{QUEUE}")
