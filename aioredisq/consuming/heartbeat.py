"""Keeps a consumer's lease. Each beat also reaps others, runs timers and trims outcomes."""

import asyncio
import logging
import math
import random
from collections.abc import Callable

from aioredisq.connection.faults import Setback
from aioredisq.connection.route import Retries
from aioredisq.consuming.events import log_events
from aioredisq.consuming.holdings import Holdings
from aioredisq.store.store import Beat, Store
from aioredisq.tasks import Signal

_SHORTEST_GAP = 0.005  # between beats that timers ask for
_LONG_AGO = 3600.0


class Heartbeat:
    def __init__(
        self,
        name: str,
        store: Store,
        holdings: Holdings,
        on_beat: Callable[[Beat, bool], None],
    ) -> None:
        """`on_beat` also learns whether the lease was in doubt until then."""
        lease = holdings.options.lease
        self.is_subscribed: bool | None = None  # until the first attempt
        self.may_have_joined = False
        self._name = name
        self._store = store
        self._holdings = holdings
        self._on_beat = on_beat
        self._loop = asyncio.get_running_loop()
        self._interval = min(lease / 4, 1)
        self._margin = min(lease / 4, 2)
        self._wake = Signal()
        self._next_at = 0.0
        self._has_beaten = False
        self._last_sent_at = -math.inf
        self._consumers = 1
        self._setbacks = store.route.setbacks
        self._connected_at = self._loop.time() - _LONG_AGO
        self._cut_off: asyncio.TimerHandle | None = None

    def beat_within(self, seconds: float) -> None:
        self._next_at = min(self._next_at, self._loop.time() + seconds)
        self._wake.send()

    def expect_timer(self, seconds: float) -> None:
        """One beat serves a timer, so a large fleet spreads its beats out."""
        spread = random.random() * (self._consumers - 1) * _SHORTEST_GAP
        self.beat_within(seconds + spread)

    async def run(self) -> None:
        retries = Retries(self._store.route, "heartbeat")
        while True:
            if self.is_subscribed is None:  # without it, only the lease would show our death
                await self._wake.wait()
            elif self._loop.time() < self._next_at:
                await self._wake.wait_until(self._next_at)
            else:
                try:
                    await self._beat()
                    retries.note_success(is_write=True)
                except Setback as setback:
                    self._next_at = 0
                    await retries.after(setback)

    def close(self) -> None:
        if self._cut_off:
            self._cut_off.cancel()

    async def _beat(self) -> None:
        sent_at, holdings = self._loop.time(), self._holdings
        had_setback = self._note_setbacks()
        was_away = sent_at - self._last_sent_at > 1.5 * self._interval and not had_setback
        self._last_sent_at, self._next_at = sent_at, sent_at + self._interval
        self.may_have_joined = self._has_beaten or not self._store.route.is_down
        beat = await self._store.heartbeat(
            self._name,
            interval=self._interval,
            connected_for=sent_at - self._connected_at,
            running=len(holdings.running),
            is_subscribed=bool(self.is_subscribed),
            is_first=not self._has_beaten,
            was_away=was_away,
        )
        now = self._loop.time()
        if has_lapsed := beat.has_joined or now > holdings.safe_until:
            holdings.term += 1  # what was claimed before now may have run elsewhere since
            holdings.hand_back()
        self._has_beaten = self.may_have_joined = True
        self._consumers = beat.consumers
        holdings.safe_until = sent_at + holdings.options.lease - self._margin
        self.close()
        self._cut_off = self._loop.call_at(holdings.safe_until, self._give_up_keys)
        self.expect_timer(beat.next_work_in and max(beat.next_work_in / 1000, _SHORTEST_GAP))
        log_events(self._store.name, beat.events)
        self._on_beat(beat, bool(had_setback or has_lapsed))

    def _note_setbacks(self) -> bool:
        setbacks, self._setbacks = self._setbacks, self._store.route.setbacks
        if setbacks == self._setbacks:
            return False
        self._connected_at = self._loop.time()
        return True

    def _give_up_keys(self) -> None:
        """The lease is about to end, and then another consumer may be given these keys."""
        holdings = self._holdings
        # Coming late means that we blocked the loop, which counts against the documents.
        was_frozen = self._loop.time() > holdings.safe_until + self._margin
        keyed = [claim for claim in holdings.running if claim.key is not None]
        for claim in keyed:
            claim.log(logging.WARNING, "is interrupted: its consumer could not renew its lease")
        holdings.take_away(keyed, "crash" if was_frozen else "release")
