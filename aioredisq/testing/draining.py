"""`drain`: a real consumer on a real server, without the waiting."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from aioredisq.consuming.calls import Middleware
from aioredisq.documents import Counts, R, T
from aioredisq.durations import Duration, to_seconds
from aioredisq.queue import Queue

_POLL = 0.002


async def drain(
    queue: Queue[T, R],
    handler: Callable[[T], Awaitable[R | None] | R | None],
    *,
    concurrency: int = 1,
    middleware: Sequence[Middleware] = (),
    timeout: Duration = 30,
) -> Counts:
    """Consume until nothing more can run, and return the queue's counts.

    Delays, backoffs, throttles and rates are skipped, and what handlers push to this queue runs
    too. What is paused, or waits for a failed document, stays. A handler's errors are retried
    and recorded as in production, and not raised: look at `.failed`.

    Raises:
        TimeoutError: There is still work after `timeout`.
    """
    seconds = to_seconds("timeout", timeout)
    deadline = time.monotonic() + seconds
    store = queue._session().store
    # The outer loop finds what a handler pushes after it has settled its own document.
    while await store.hasten():
        async with queue.consuming(
            handler, concurrency=concurrency, middleware=middleware, grace=seconds
        ):
            is_busy = True
            while is_busy:
                if time.monotonic() > deadline:
                    counts = await queue.counts()
                    queue.stop(grace=0)
                    raise TimeoutError(
                        f"{queue!r} has not drained after {seconds:g} s: {counts}. A handler may "
                        "be stuck, or may always release its document or push another"
                    )
                await asyncio.sleep(_POLL)
                is_busy = await store.hasten()
    return await queue.counts()
