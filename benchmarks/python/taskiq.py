"""taskiq on Redis streams. It has no bulk API, and polls for results."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import Redis
from taskiq.receiver import Receiver
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.python.adapter import POLL, QUEUE, Adapter, Doc


class Taskiq(Adapter):
    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        async def handle(doc: Any) -> Any:
            return await self.handler(doc)

        results = RedisAsyncResultBackend(self.url)
        self.broker = RedisStreamBroker(self.url, queue_name=QUEUE).with_result_backend(results)
        self.task = self.broker.register_task(handle, task_name="handle")
        self.redis = Redis(connection_pool=self.broker.connection_pool)
        await self.broker.startup()
        yield
        await self.broker.shutdown()

    async def push(self, doc: Doc) -> Any:
        return await self.task.kiq(doc)

    async def consume(self) -> None:
        receiver = Receiver(
            self.broker,
            max_async_tasks=self.plan.concurrency,
            max_prefetch=self.plan.concurrency,
            validate_params=False,
            run_startup=False,
        )
        await receiver.listen(asyncio.Event())

    async def result(self, ticket: Any) -> Any:
        return (await ticket.wait_result(check_interval=POLL)).return_value

    async def unfinished(self) -> int:
        (group,) = await self.redis.xinfo_groups(QUEUE)
        return group["lag"] + group["pending"]
