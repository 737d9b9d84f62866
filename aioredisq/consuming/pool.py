"""`consume`: runs a handler on each document, in a task and a context of its own."""

import asyncio
import contextvars
from collections.abc import Sequence
from typing import Any

from aioredisq.consuming.calls import Call
from aioredisq.consuming.claim import Claim
from aioredisq.consuming.consumer import Consumer
from aioredisq.consuming.delivery import Delivery, current_claim
from aioredisq.consuming.taker import CANCELLED_HANDLER_GRACE, SLICE, Taker
from aioredisq.store.messages import verdict
from aioredisq.tasks import finish


class Pool(Taker):
    """The life of a set of handler calls: running, then stopping in stages."""

    def __init__(self, consumer: Consumer, call: Call, concurrency: int) -> None:
        super().__init__()
        self._consumer = consumer
        self._holdings = consumer.holdings
        self._call = call
        self._concurrency = concurrency
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._calls: dict[Any, Sequence[Claim]] = {}  # by task
        consumer.attach(self)

    @property
    def is_busy(self) -> bool:
        overtime = self._loop.time() - self.stop_by
        calls = self._calls if overtime < 0 else self._cancellable_calls()
        return bool(calls) and overtime < CANCELLED_HANDLER_GRACE

    def runs(self, task: object) -> bool:
        return task in self._calls

    def _cancellable_calls(self) -> list[Any]:
        return [
            task
            for task, claims in self._calls.items()
            if not any(it.is_in_thread for it in claims)
        ]

    async def run(self) -> None:
        try:
            while not self.is_stopped:
                await self._changed.wait()
            while self._calls and self._loop.time() < self.stop_by:
                await self._changed.wait_until(self.stop_by)
        finally:
            self.stop(self._loop.time())
            await finish(self._wind_down(), "stop")
        if self.error:
            raise self.error

    async def _wind_down(self) -> None:
        self._consumer.detach(self)
        for task, claims in list(self._calls.items()):
            is_settled = all(claim.is_over for claim in claims)
            self._holdings.take_away(claims, "release")
            if is_settled and not any(claim.is_in_thread for claim in claims):
                task.cancel()
        self._call.close()
        if cancelled := self._cancellable_calls():
            await asyncio.wait(cancelled, timeout=CANCELLED_HANDLER_GRACE)
        await self._consumer.leave_if_idle()

    def _handler_raised(self, claims: Sequence[Claim], error: BaseException) -> None:
        is_exiting = isinstance(error, KeyboardInterrupt) or self._holdings.is_loop_ending()
        for claim in claims:
            if not is_exiting:
                claim.raised(error)
            elif claim.is_in_thread:
                claim.take_away("release")  # the thread runs on
            else:
                claim.end(verdict("release"))
        if isinstance(error, KeyboardInterrupt | SystemExit) and not self._call.is_threaded:
            raise error


class HandlerPool(Pool):
    """Tasks take their document as they start, not as they are created. So when handlers finish
    without suspending, one turn of the event loop can run many in a row through one slot."""

    def __init__(self, consumer: Consumer, call: Call, concurrency: int) -> None:
        super().__init__(consumer, call, concurrency)
        self.free = concurrency
        self._is_feeding = False
        self._turn = 0
        self._slice_ends = 0.0
        self._rarely_suspends = False

    def feed(self) -> None:
        if self._is_feeding or not self.free:
            return
        wanted = max(self.free, self.ahead) if self._rarely_suspends else self.free
        if count := min(wanted, len(self._holdings.unstarted)):
            self._is_feeding, self._slice_ends = True, 0
            loop, copy_context = self._loop, self._context.copy
            for _ in range(count):
                asyncio.Task(self._run_next(), loop=loop, context=copy_context())  # never eager
            loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._turn += 1
        self._is_feeding = False
        if not self._holdings.isolation.suspect:
            self.feed()
        self._consumer.lanes.wake()

    async def _run_next(self) -> None:
        started = self._loop.time()
        if not self._slice_ends:
            self._slice_ends = started + 2 * SLICE
        if not self.free or self.is_stopped or started > self._slice_ends:
            return
        if (claim := self._holdings.take(started)) is None:
            return
        call, turn = self._call, self._turn
        task = claim.holder = asyncio.current_task(self._loop)
        self.free -= 1
        claims = self._calls[task] = (claim,)
        claim.interrupt = task.cancel  # type: ignore[union-attr]
        current_claim.set(claim)
        if claim.observation:
            claim.observation.enter()
        try:
            result = await (
                call.handler(claim.doc)
                if call.is_direct
                else call(claim.doc, Delivery(claim), claims)
            )
        except BaseException as error:
            self._handler_raised(claims, error)
        else:
            claim.ack(result)
        finally:
            del self._calls[task]
            claim.holder = claim.interrupt = None  # they would keep the task in a cycle
            if self.is_stopped:
                self._changed.send()
            else:
                self.free += 1
                self._rarely_suspends = turn == self._turn
                cost = self._loop.time() - started
                if self._rarely_suspends:
                    self._measure(cost)
                else:
                    self._measure(cost if cost > SLICE else cost / self._concurrency)
                    self.feed()
                    self._consumer.lanes.wake()
