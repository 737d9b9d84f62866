"""Whether anything slows down or swells with the number of documents."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from statistics import median
from time import monotonic
from typing import Any

import psutil
from redis.asyncio import Redis

from aioredisq import Fail, Queue
from benchmarks.plan import Plan
from benchmarks.python.adapter import Doc, check, make_docs, share_out
from benchmarks.scenarios.tools import CALLERS, CONCURRENCY, POLL, Figures, open_queue, worker

WINDOW = 5000  # documents that are timed together
WINDOWS = 7
SLOWEST_FILL = 20_000  # documents a second


async def backlog(url: str, plan: Plan) -> Figures:
    """Push a window of documents and consume as many, so that the backlog keeps its size."""

    def key(doc: Doc) -> str | None:
        return doc["account"] if plan.keys else None

    pushes, drains = [], []
    async with open_queue(url) as queue:
        await fill(queue, plan, key=key)
        for first in range(plan.count, plan.count + WINDOWS * WINDOW, WINDOW):
            docs = make_docs(plan, range(first, first + WINDOW))
            start = monotonic()
            await share_out(docs, CALLERS, lambda doc: queue.push(doc, key=key(doc)))
            pushes.append(WINDOW / (monotonic() - start))
            drains.append(await drain_window(queue))
        await queue.push_many(make_docs(plan, range(WINDOW)), key=key)
        return {"push": median(pushes), "drain": median(drains), "worker": await weigh(url, queue)}


async def drain_window(queue: Queue) -> float:
    left, finished = WINDOW, asyncio.Event()

    async def handle(doc: Doc) -> None:
        nonlocal left
        if not (left := left - 1):
            finished.set()

    start = monotonic()
    async with queue.consuming(handle, concurrency=CONCURRENCY):
        await finished.wait()
        return WINDOW / (monotonic() - start)


async def weigh(url: str, queue: Queue) -> float:
    """The megabytes of a worker that has got through a window."""
    target = (await queue.counts()).waiting - WINDOW
    async with worker(url) as process:
        await until(queue, "waiting", at_most=target)
        return psutil.Process(process.pid).memory_info().rss / 1e6


async def purge(url: str, plan: Plan) -> Figures:
    async with open_queue(url) as queue:
        await fill(queue, plan)
        async with slow_log(url) as figures:
            check(await queue.purge("waiting") == plan.count, "not all were purged")
    return figures


async def replay(url: str, plan: Plan) -> Figures:
    async with open_queue(url) as queue:
        await fill(queue, plan)
        logging.disable()  # each failure is a line
        await settle_all(queue, Fail("as planned"))
        logging.disable(logging.NOTSET)
        async with slow_log(url) as figures:
            check(await queue.replay() == plan.count, "not all were replayed")
    return figures


async def trim(url: str, plan: Plan) -> Figures:
    """All outcomes expire at once, when a consumer starts with a shorter `keep`."""
    async with open_queue(url, keep_bytes=2**40) as queue, open_queue(url, keep=1) as forgetful:
        await fill(queue, plan)
        await settle_all(queue, None)
        check((await queue.counts()).done == plan.count, "not all outcomes were kept")
        async with slow_log(url) as figures, forgetful.consuming(print):
            await until(queue, "done", at_most=0)
    return figures


async def due(url: str, plan: Plan) -> Figures:
    moment = datetime.now(UTC) + timedelta(seconds=1 + plan.count / SLOWEST_FILL)
    async with open_queue(url) as queue:
        await fill(queue, plan, at=moment)
        check(datetime.now(UTC) < moment, "some came due before all were pushed")
        async with slow_log(url) as figures, worker(url):
            await until(queue, "scheduled", at_most=0)
            await until(queue, "waiting", at_most=0)
    return figures


async def fill(queue: Queue, plan: Plan, **options: Any) -> None:
    await queue.push_many(make_docs(plan, range(plan.count)), **options)


async def settle_all(queue: Queue, outcome: Exception | None) -> None:
    async def settle(deliveries: list[Any]) -> list[Exception | None]:
        return [outcome] * len(deliveries)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(queue.consume_batches(settle, max_size=1000))
        await until(queue, "waiting", at_most=0)
        await until(queue, "processing", at_most=0)
        queue.stop()


async def until(queue: Queue, state: str, at_most: int) -> None:
    while getattr(await queue.counts(), state) > at_most:  # noqa: ASYNC110 - Redis has no event
        await asyncio.sleep(10 * POLL)


@asynccontextmanager
async def slow_log(url: str) -> AsyncIterator[Figures]:
    """Fills in the longest command of the block, which is 0 if none took a millisecond."""
    figures: Figures = {}
    async with Redis.from_url(url) as redis:
        usual = await redis.config_get("slowlog-*")
        await redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 1_000_000)
        await redis.slowlog_reset()
        yield figures
        entries = await redis.slowlog_get(-1)
        figures["worst"] = max((entry["duration"] for entry in entries), default=0) / 1000
        for name, value in usual.items():
            await redis.config_set(name, value)
