"""aioredisq, through its public interface and with its default settings."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from operator import itemgetter
from typing import Any

import aioredisq
from benchmarks.plan import Plan
from benchmarks.python.adapter import QUEUE, Adapter, Doc
from benchmarks.python.sidekiq import AsSidekiq


def given(**options: Any) -> dict[str, Any]:
    """Leave out what the plan does not set, so that the defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


async def pass_through(delivery: Any, call_next: Callable[[], Awaitable[Any]]) -> Any:
    return await call_next()


class Aioredisq(Adapter):
    @classmethod
    def for_plan(cls, plan: Plan) -> type[Adapter]:
        return AsSidekiq if plan.sidekiq else cls

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        plan = self.plan
        self.shared_options = given(delay=plan.delay, expires=plan.expires)
        self.option_functions: dict[str, Callable[[Doc], Any]] = {}
        if plan.keys:
            self.option_functions["key"] = itemgetter("account")
        if priorities := plan.priorities:
            self.option_functions["priority"] = lambda doc: doc["n"] % priorities + 1
        if ids := plan.ids:
            self.option_functions["id"] = lambda doc: f"id-{doc['n'] % ids}"
            self.shared_options["if_exists"] = "replace"
        limits = given(
            rate=aioredisq.Rate(plan.rate, per=1) if plan.rate else None,
            max_running=plan.max_running,
            max_waiting=plan.max_waiting,
        )
        self.queue = aioredisq.Queue(QUEUE, dict, url=self.url, **limits)
        async with self.queue:
            yield

    async def push(self, doc: Doc) -> str:
        own_options = {name: function(doc) for name, function in self.option_functions.items()}
        return await self.queue.push(doc, **self.shared_options, **own_options)

    async def push_many(self, docs: list[Doc]) -> list[str]:
        if self.plan.fan_in:
            ids = await self.queue.push_many(docs[:-1])
            return [*ids, await self.queue.push(docs[-1], depends_on=ids)]
        return await self.queue.push_many(docs, **self.shared_options, **self.option_functions)

    async def consume(self) -> None:
        plan = self.plan
        match plan.interface:
            case "consume":
                await self.queue.consume(
                    self.handle_with_progress if plan.progress else self.handler,
                    concurrency=plan.concurrency,
                    **given(middleware=[pass_through] if plan.middleware else None),
                )
            case "iterate":
                async for doc in self.queue:
                    await self.handler(doc)
            case "batches":
                await self.queue.consume_batches(self.handle_batch, max_size=100, max_wait=0.001)

    async def handle_with_progress(self, doc: Doc) -> Any:
        await aioredisq.current_delivery().progress(50)
        return await self.handler(doc)

    async def handle_batch(self, deliveries: list[Any]) -> None:
        await asyncio.gather(*[each.ack(await self.handler(each.doc)) for each in deliveries])

    async def result(self, ticket: str) -> Any:
        return await self.queue.wait_for(ticket)

    async def call(self, doc: Doc) -> Any:
        return await self.queue.push_and_wait(doc)

    async def cancel(self, ticket: str) -> None:
        await self.queue.cancel(ticket)

    async def unfinished(self) -> int:
        counts = await self.queue.counts()
        return counts.scheduled + counts.waiting + counts.processing + counts.failed
