"""Handing documents to a thread, where the consumer expects to hand them to a task."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, cast

from aioredisq.consuming.delivery import Delivery, current_claim, current_delivery
from aioredisq.consuming.receiver import leave_body
from aioredisq.documents import R, T
from aioredisq.sync.calls import iterate
from aioredisq.sync.delivery import SyncDelivery


class Holder:
    """Stands in for that task. Closing a queue waits for what a holder has, unless it is `done`."""

    def __init__(self) -> None:
        self._is_closing = False
        self._thread = threading.current_thread()

    def done(self) -> bool:
        return self._is_closing or not self._thread.is_alive()

    def cancelling(self) -> int:
        return 0  # a thread cannot be cancelled

    @contextmanager
    def closing(self) -> Iterator[None]:
        """A thread cannot settle anything while it waits for the queue to close."""
        self._is_closing = True
        try:
            yield
        finally:
            self._is_closing = False

    def take(self, delivery: Delivery[T, R]) -> SyncDelivery[T, R]:
        """Call this in the task that received it, before that task ends."""
        delivery._claim.holder = cast(Any, self)
        return SyncDelivery(delivery)

    def deliveries(self, source: AsyncIterator[Delivery[T, R]]) -> Iterator[SyncDelivery[T, R]]:
        async def next_delivery() -> SyncDelivery[T, R]:
            return self.take(await anext(source))

        return iterate(next_delivery)

    def documents(self, source: AsyncIterator[T]) -> Iterator[T]:
        async def next_delivery() -> Delivery[T, Any]:
            await anext(source)
            self.take(delivery := current_delivery())
            leave_body(delivery._claim)  # the body runs in the thread, not in this task
            return delivery

        outer = current_claim.get()
        for delivery in iterate(next_delivery):
            claim = delivery._claim
            current_claim.set(claim)
            if claim.observation:
                claim.observation.enter()
            try:
                yield delivery.doc
            finally:
                leave_body(claim, outer)


class Holders(threading.local):
    def __init__(self) -> None:
        self.own = Holder()
