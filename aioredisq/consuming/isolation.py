"""A document that was in two crashes may be their cause, so it runs alone in its consumer."""

import asyncio
import logging
from typing import TYPE_CHECKING

from aioredisq.consuming.claim import Claim
from aioredisq.consuming.outbox import Confirmation
from aioredisq.store.messages import verdict

if TYPE_CHECKING:
    from aioredisq.consuming.holdings import Holdings

CRASHES_TO_RUN_ALONE = 2
_SHORTEST_WAIT, _LONGEST_WAIT = 0.5, 1800.0


class Isolation:
    """While there is a suspect, its consumer claims nothing else."""

    def __init__(self, holdings: "Holdings") -> None:
        self.suspect: Claim | None = None
        self._holdings = holdings
        self._marked: Confirmation | None = None
        self._wait = _SHORTEST_WAIT
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_about_to_start(self) -> bool:
        return self._marked is not None and bool(self._holdings.unstarted)

    def lets_start(self, claim: Claim) -> bool:
        """True once nothing else runs here, and Redis knows that."""
        holdings = self._holdings
        if self.suspect is None:
            self.suspect = claim
            holdings.hand_back(keep=claim)
            self._timer = holdings.loop.call_later(self._wait, self._give_up, claim)
        if self._marked is None and not holdings.running:
            self.close()
            self._wait = _SHORTEST_WAIT
            self._marked = claim.isolate()
            self._marked.add_done_callback(lambda _: holdings.on_available())
            claim.log(logging.WARNING, f"was in {claim.crashes} crashes, so it runs alone")
        if self._marked is None or not self._marked.done():
            return False
        if self._marked.exception() or not self._marked.result():
            holdings.hand_back()
            return False
        return True

    def note_exit(self, claim: Claim) -> None:
        """The claim no longer counts as running."""
        if claim is self.suspect and claim.is_over:
            self.close()
            self.suspect = self._marked = None
        elif not self._holdings.running:
            self._holdings.loop.call_soon(self._holdings.on_available)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _give_up(self, claim: Claim) -> None:
        """One long handler must not idle all our other slots. The wait doubles each time, so that
        the suspect gets its turn even if no consumer is ever idle."""
        self._holdings.unstarted.remove(claim)
        claim.end(verdict("release", 2 * self._wait))
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
