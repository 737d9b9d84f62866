"""Waiting for documents. Messages are hints and stored state is the truth: we subscribe, then
read, and read again after a reconnect and every few seconds."""

import asyncio
import time
from contextlib import suppress
from itertools import islice
from types import TracebackType
from typing import Literal, Self

from aioredisq.documents import State
from aioredisq.errors import (
    QueueClosed,
    QueueError,
    RedisUnavailable,
    UnknownDocument,
)
from aioredisq.names import new_token
from aioredisq.store.messages import MAX_BATCH
from aioredisq.store.records import Snapshot, read_notice
from aioredisq.store.store import Store
from aioredisq.tasks import Signal, cancel_and_wait, spawn
from aioredisq.telemetry import metrics, switches

Interest = Literal["o", "c"]
OUTCOME: Interest = "o"
EVERY_CHANGE: Interest = "c"

_REREAD_INTERVAL = 5.0
_SHORTEST_TIMER = 0.05
_FIRST_READ_GRACE = 0.5
_SETTLED = (State.DONE, State.CANCELLED)


class Watch:
    """One caller's view of one id. Use it in `with`."""

    __slots__ = (
        "_changed",
        "_error",
        "_floor",
        "_is_fresh",
        "_latest",
        "_started",
        "_waiters",
        "allow_unknown",
        "id",
        "interest",
        "is_pushing",
        "missed_news",
    )  # fmt: skip

    def __init__(
        self, waiters: "Waiters", id: str, interest: Interest, allow_unknown: bool, is_pushing: bool
    ) -> None:
        self.id = id
        self.interest = interest
        self.allow_unknown = allow_unknown
        self.is_pushing = is_pushing
        self.missed_news = False  # reads skip a watch while it is pushing
        self._waiters = waiters
        self._changed = Signal(waiters.loop)
        self._floor: int | None = None  # news of a lower seq is about an earlier push of the id
        self._latest: Snapshot | None = None
        self._is_fresh = False
        self._error: QueueError | None = None

    def __enter__(self) -> Self:
        self._waiters.add(self)
        self._started = time.monotonic()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if switches.is_metering:
            metrics.record(
                metrics.WAITER_TIME, self._waiters.queue, time.monotonic() - self._started
            )
        self._waiters.remove(self, is_registered=not (self._latest and self._latest.state.is_final))

    async def next(self, deadline: float | None) -> Snapshot:
        """The latest snapshot that the caller has not had. However near the deadline, the first
        read gets a moment to finish."""
        while not self._is_fresh:
            if self._error:
                raise self._error
            until = deadline
            if deadline is not None:
                until = deadline + (_FIRST_READ_GRACE if self._floor is None else 0)
                if asyncio.get_running_loop().time() >= until:
                    raise TimeoutError(f"timed out waiting for document {self.id!r}")
            await self._changed.wait_until(until)
        self._is_fresh = False
        assert self._latest
        return self._latest

    def pushed(self, floor: int | None) -> None:
        """The caller's push has returned. With a floor, it registered us, and nothing is read."""
        self.is_pushing, self._floor = False, floor
        if self._latest and (floor is None or self._latest.seq < floor):
            self._latest, self._is_fresh, self.missed_news = None, False, True
        if floor is None or self.missed_news:
            self._waiters.reread(self.id)

    def hear(self, snapshot: Snapshot | None) -> bool:
        """Take a message. Returns whether it said enough."""
        if snapshot is None or snapshot.state not in _SETTLED or self.interest != OUTCOME:
            self.allow_unknown = self.allow_unknown and self._floor is None
            return False
        if snapshot.state is State.DONE and snapshot.lacks_body:
            return False
        if not self.is_pushing and (self._floor is None or snapshot.seq < self._floor):
            return False
        self._update(snapshot)
        return True

    def read(self, snapshot: Snapshot | None, last_seq: int) -> None:
        if self._latest and self._latest.state in _SETTLED:
            return
        if snapshot:
            self._floor, self.allow_unknown = snapshot.seq, False
            self._update(snapshot)
        elif self.allow_unknown:
            self._floor = last_seq + 1
            self._changed.send()
        else:
            self.fail(UnknownDocument(self.id))

    def fail(self, error: QueueError) -> None:
        self._error = error
        self._changed.send()

    def _update(self, snapshot: Snapshot) -> None:
        self._latest, self._is_fresh = snapshot, True
        self._changed.send()


class Waiters:
    """All of one queue's watches on one event loop. Its task runs only while there are some."""

    def __init__(self, store: Store) -> None:
        self.queue = store.name
        self.token = new_token()
        self.is_subscribed: bool | None = None  # until the first attempt
        self.task: asyncio.Task[None] | None = None
        self._store = store
        self.loop = asyncio.get_running_loop()
        self._watches: dict[str, list[Watch]] = {}
        self._stale: dict[str, None] = {}
        self._wake = Signal()

    @property
    def is_in_use(self) -> bool:
        return bool(self._watches)

    def add(self, watch: Watch) -> None:
        if (others := self._watches.get(watch.id)) is None:
            self._watches[watch.id] = [watch]
        else:
            others.append(watch)
            watch.missed_news = True  # its push will overwrite the interest of the others
        if not watch.is_pushing:
            self.reread(watch.id)
        if self.task is None:
            self.task = spawn(self._run(), "waiters")

    def remove(self, watch: Watch, is_registered: bool) -> None:
        watches = self._watches[watch.id]
        watches.remove(watch)
        if not watches:
            del self._watches[watch.id]
            if is_registered:
                self.reread(watch.id)  # with no interest left, that unregisters

    def reread(self, id: str) -> None:
        self._stale[id] = None
        self._wake.send()

    async def close(self) -> None:
        self._fail_all(QueueClosed("the queue was closed while this call waited"))
        if self.task:
            was_subscribed = self.is_subscribed
            await cancel_and_wait(self.task)
            with suppress(QueueError, TimeoutError):
                async with asyncio.timeout(1):
                    while self._stale and was_subscribed:
                        await self._read_stale()

    async def _run(self) -> None:
        pool = self._store.endpoint.notices
        listener = spawn(
            self._store.listen(pool, self.token, self._on_message, self._on_subscription), "notices"
        )
        listener.add_done_callback(lambda _: self._wake.send())
        try:
            await self._keep_reading(listener)
        except Exception as error:
            self._stale.clear()
            self._fail_all(error if isinstance(error, QueueError) else QueueError(repr(error)))
        finally:
            self.token, self.task, self.is_subscribed = new_token(), None, None
            await cancel_and_wait(listener)

    async def _keep_reading(self, listener: "asyncio.Task[None]") -> None:
        reread_at = timer_at = self.loop.time() + _REREAD_INTERVAL
        while True:
            now = self.loop.time()
            if listener.done():
                listener.result()
            if now >= reread_at:
                if not self._watches and not (self._stale and self.is_subscribed):
                    return self._stale.clear()
                self._stale |= dict.fromkeys(self._watches)
                reread_at = now + _REREAD_INTERVAL
            has_work = self._stale or (now >= timer_at and self._watches)
            if has_work and self.is_subscribed is not None:
                # With no consumer running, it is our read that expires a document on time.
                next_timer = await self._read_stale()
                timer_at = self.loop.time() + max(next_timer, _SHORTEST_TIMER)
            else:
                await self._wake.wait_until(
                    min(reread_at, timer_at) if timer_at > now else reread_at
                )

    async def _read_stale(self) -> float:
        """Returns the seconds until the queue's next timer."""
        ids = list(islice(self._stale, MAX_BATCH))
        interests, readers = [], []
        for id in ids:
            del self._stale[id]
            watches = self._watches.get(id, ())
            interests.append((id, min((watch.interest for watch in watches), default="")))
            readers.append([watch for watch in watches if not watch.is_pushing])
            for watch in watches:
                watch.missed_news = True
        snapshots: list[Snapshot | None] = []
        try:
            next_timer, last_seq, snapshots = await self._store.watch(self.token, interests)
        except RedisUnavailable:
            return 0
        finally:
            self._stale |= dict.fromkeys(ids[len(snapshots) :])
        for snapshot, watches in zip(snapshots, readers, strict=False):
            for watch in watches:
                watch.read(snapshot, last_seq)
        return next_timer

    def _on_subscription(self, is_subscribed: bool) -> None:
        self.is_subscribed = is_subscribed
        self._stale |= dict.fromkeys(self._watches)
        self._wake.send()

    def _on_message(self, message: bytes) -> None:
        for id, snapshot in read_notice(message):
            for watch in self._watches.get(id, ()):
                if not watch.hear(snapshot):
                    self.reread(id)

    def _fail_all(self, error: QueueError) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.fail(error)
