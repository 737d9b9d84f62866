"""Pulling documents: `receive`, `receive_many` and the two iterators."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self

from aioredisq.consuming.claim import DONE, UNSTARTED, Claim
from aioredisq.consuming.consumer import Consumer
from aioredisq.consuming.delivery import Delivery, current_claim
from aioredisq.consuming.taker import SLICE, Taker
from aioredisq.documents import Failure, R, T
from aioredisq.tasks import call_soon_if_open, finish

_FIRST_LOOK_GRACE = 1.0
_SHARED = "an iterator serves one task: give each its own `async for` over the queue"


class Abandoned(Exception):
    """The error recorded for a document whose loop was left."""


def abandon(claim: Claim, cause: BaseException | None = None) -> None:
    how = f"by {Failure.of(cause)}" if cause else "by an exception, a break or a cancellation"
    claim.retry(Abandoned(f"its `async for` loop was left {how}"), 0)


class Receiver(Taker):
    """Takes documents when asked. It is attached to its consumer from birth until `close`."""

    def __init__(self, consumer: Consumer) -> None:
        super().__init__()
        self.consumer = consumer
        self.current: Claim | None = None  # what an iterator's body is running
        self.body_task: asyncio.Task[Any] | None = None
        self.loop = asyncio.get_running_loop()
        self._has_looked = False
        self._given_at = self._slice_ends = 0.0
        consumer.attach(self)

    def note_empty(self) -> None:
        self._has_looked = True
        self._changed.send()

    async def gather(self, least: int, most: int, timeout: float | None) -> list[Claim]:
        """Return with `least` documents, or fewer at the timeout or a stop. However short the
        timeout, Redis is asked once."""
        claims: list[Claim] = []
        deadline = None if timeout is None else self.loop.time() + timeout
        holdings = self.consumer.holdings
        try:
            while not self.is_stopped:
                now = self.loop.time()
                claims = [claim for claim in claims if not claim.is_over]
                while len(claims) < most and (claim := holdings.take(now)):
                    claims.append(claim)
                until = deadline
                if deadline is not None and (
                    not self._has_looked or holdings.isolation.is_about_to_start
                ):
                    until = deadline + _FIRST_LOOK_GRACE
                enough = most if self.consumer.lanes.has_more else least
                if len(claims) >= enough or (until is not None and now >= until):
                    break
                self.free = most - len(claims)
                self.consumer.lanes.wake()
                await self._changed.wait_until(until)
            if self.error:
                raise self.error
        except BaseException:
            for claim in claims:
                claim.end(UNSTARTED)
            raise
        finally:
            self.free = 0
        return claims

    def next_at_once(self) -> Claim | None:
        """The next document, if it is here and the event loop has had its turn recently."""
        now = self.loop.time()
        if self._given_at:
            self._measure(now - self._given_at)
        self._given_at = now
        if now > self._slice_ends or not self.body_task or self.is_stopped:
            return None
        return self.consumer.holdings.take(now)

    async def next(self) -> Claim | None:
        """The next document, or None after a stop."""
        self.body_task = None
        try:
            if self.consumer.holdings.unstarted:
                self.consumer.lanes.wake()
                await asyncio.sleep(0)
            claims = await self.gather(1, 1, None)
        except BaseException:
            self.close()
            raise
        if not claims:
            self.close()
            await finish(self.consumer.leave_if_idle(), "leave")
            return None
        self.body_task = asyncio.current_task()
        self._given_at = self.loop.time()
        self._slice_ends = self._given_at + SLICE
        return claims[0]

    def close(self) -> None:
        self.consumer.detach(self)


class _Received(Delivery[T, R]):
    """A delivery that only its holder can settle. It may be passed from task to task."""

    __slots__ = ()

    @property
    def doc(self) -> T:
        self._note_holder()
        return super().doc

    async def __aenter__(self) -> Self:
        self._note_holder()
        return await super().__aenter__()

    def __del__(self) -> None:
        claim = self._claim
        if not claim.is_over:
            give_up = partial(abandon, claim) if claim.is_in_loop else claim.drop
            call_soon_if_open(claim.holdings.loop, give_up)

    def _note_holder(self) -> None:
        claim = self._claim
        if not claim.holdings.is_own_thread():
            claim.is_in_thread = isinstance(claim.holder, asyncio.Task)
        elif task := asyncio.current_task(claim.holdings.loop):
            claim.holder, claim.is_in_thread = task, False


async def receive(
    consumer: Consumer, least: int, most: int, timeout: float | None
) -> list[Delivery[Any, Any]]:
    receiver = Receiver(consumer)
    try:
        claims = await receiver.gather(least, most, timeout)
    finally:
        receiver.close()
    if len(claims) < least:
        try:
            await consumer.settle_down()
        except BaseException:
            for claim in claims:
                claim.end(UNSTARTED)
            raise
    task, claims = asyncio.current_task(), [claim for claim in claims if not claim.is_over]
    for claim in claims:
        claim.holder = task
        consumer.holdings.extend(claim)
    return [_Received(claim) for claim in claims]


class _Iterator:
    """Not a generator, which could not clean up without an await, nor tell its finaliser from
    its caller."""

    def __init__(self, open_consumer: Callable[[], Consumer | None]) -> None:
        self._open_consumer = open_consumer
        self._receiver: Receiver | None = None
        self._is_waiting = False
        self._outer = current_claim.get()  # the loop may be inside a handler or another loop

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        """Leave the loop now, rather than when the iterator is finalised."""
        self._open_consumer = lambda: None
        receiver, self._receiver = self._receiver, None
        if receiver:
            if receiver.current:
                leave_body(receiver.current, self._outer)
            _leave(receiver)
            await finish(receiver.consumer.leave_if_idle(), "leave")

    def __del__(self) -> None:
        if receiver := self._receiver:
            if receiver.current:
                leave_body(receiver.current, self._outer)
            call_soon_if_open(receiver.loop, lambda: _leave(receiver))

    async def _next(self) -> Claim:
        if self._is_waiting:
            raise RuntimeError(_SHARED)
        if self._receiver is None and (consumer := self._open_consumer()):
            self._receiver = Receiver(consumer)
        self._is_waiting = True
        try:
            claim = await self._receiver.next() if self._receiver else None
        except BaseException:
            self._receiver = None  # a caller that timed out may ask again
            raise
        finally:
            self._is_waiting = False
        if claim is None:
            await self.aclose()
            raise StopAsyncIteration
        return claim


def leave_body(claim: Claim, outer: Claim | None = None) -> None:
    """The code after a loop's body must not take that delivery or its span for its own."""
    if current_claim.get() is claim:
        current_claim.set(outer)
        if claim.observation:
            claim.observation.exit()


def _leave(receiver: Receiver) -> None:
    if claim := receiver.current:
        receiver.current = None
        abandon(claim)
    receiver.close()


class Documents(_Iterator, Generic[T]):
    """`async for doc in queue`. Only asking for the next document acknowledges the last."""

    _has_looped = False

    def __aiter__(self) -> Self:
        """A second loop over the same iterator shows that the first did not finish its body."""
        if self._has_looped and (receiver := self._receiver) and (claim := receiver.current):
            if claim.may_be_running and claim.holder is not asyncio.current_task():
                raise RuntimeError(_SHARED)
            receiver.current = None
            abandon(claim)
        self._has_looped = True
        return self

    async def __anext__(self) -> T:
        claim = previous = None
        if receiver := self._receiver:
            if previous := receiver.current:
                receiver.current = None
                previous.end(DONE)
                if previous.observation:
                    leave_body(previous, self._outer)
            claim = receiver.next_at_once()
        if claim is None:
            if previous:
                leave_body(previous, self._outer)
            claim = await self._next()
            receiver = self._receiver
        assert receiver
        receiver.current = claim
        claim.holder, claim.is_in_loop = receiver.body_task, True
        current_claim.set(claim)
        if claim.observation:
            claim.observation.enter()
        doc: T = claim.doc
        return doc


class Deliveries(_Iterator, Generic[T, R]):
    """`async for delivery in queue.deliveries()`. The caller settles each, whenever it likes."""

    _last: Claim | None = None

    async def __anext__(self) -> Delivery[T, R]:
        claim = (self._receiver and self._receiver.next_at_once()) or await self._next()
        assert self._receiver
        claim.holder, claim.is_in_loop = self._receiver.body_task, True
        self._last = claim
        return _Received(claim)

    def __del__(self) -> None:
        super().__del__()
        # A task that dies keeps its variables in its traceback, so that delivery is never dropped.
        if (
            (claim := self._last)
            and not claim.is_over
            and isinstance(task := claim.holder, asyncio.Task)
        ):
            watch = partial(task.add_done_callback, partial(_abandon_if_dead, claim))
            call_soon_if_open(claim.holdings.loop, watch)


def _abandon_if_dead(claim: Claim, task: "asyncio.Task[Any]") -> None:
    if claim.holder is task and not claim.is_over and not claim.is_in_thread:
        error = None if task.cancelled() else task.exception()
        if error or task.cancelled():
            abandon(claim, error)
            claim.is_taken = True
