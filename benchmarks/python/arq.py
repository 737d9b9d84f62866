"""arq. It has no bulk API, and polls for both jobs and results."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from arq import Worker, create_pool, func
from arq.connections import RedisSettings
from arq.jobs import Job

from benchmarks.python.adapter import POLL, QUEUE, Adapter, Doc


class Arq(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self.redis = await create_pool(RedisSettings.from_dsn(self.url), default_queue_name=QUEUE)
        async with self.redis:
            yield

    async def push(self, doc: Doc) -> Job:
        return await self.redis.enqueue_job("handle", doc)

    async def consume(self) -> None:
        async def handle(context: Any, doc: Doc) -> Any:
            return await self.handler(doc)

        await Worker(
            [func(handle, name="handle")],
            queue_name=QUEUE,
            redis_pool=self.redis,
            max_jobs=self.plan.concurrency,
            poll_delay=POLL,
            handle_signals=False,
            log_results=False,
        ).async_run()

    async def result(self, ticket: Job) -> Any:
        return await ticket.result(poll_delay=POLL)

    async def unfinished(self) -> int:
        return await self.redis.zcard(QUEUE)
