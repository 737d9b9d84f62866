"""One claim on one document, and the rules for ending it."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aioredisq.consuming.observation import Observation
from aioredisq.documents import Failure
from aioredisq.errors import Fail, InvalidDocument, Retry
from aioredisq.store.messages import Verb, encode_failure, verdict
from aioredisq.store.records import claimed_at, read_claim, ready_at
from aioredisq.telemetry import metrics

if TYPE_CHECKING:
    from aioredisq.consuming.holdings import Holdings
    from aioredisq.consuming.outbox import Confirmation

logger = logging.getLogger("aioredisq")

DONE, UNSTARTED = verdict("done"), verdict("unstarted")
_CHECK, _PROGRESS = verdict("check"), verdict("progress")


class Claim:
    """It ends in one of two ways. The code that runs it settles it. Or it is taken away, by a
    timeout, a stop or Redis; it then lingers, holding its key, until that code exits or tries
    to settle."""

    __slots__ = (
        "attached", "attempts", "body_at", "confirmation", "crashes", "deadline", "doc", "holder",
        "holdings", "id", "interrupt", "is_dropped", "is_in_loop", "is_in_thread", "is_over",
        "is_taken", "key", "label_at", "observation", "record", "stamp",
    )  # fmt: skip

    doc: Any
    deadline: float

    def __init__(
        self, holdings: "Holdings", id: bytes, stamp: bytes, record: bytes, attached: bytes
    ) -> None:
        self.holdings = holdings
        self.id = id
        self.stamp = stamp
        self.record = record
        self.attached = attached
        self.crashes, self.attempts, self.key, self.label_at, self.body_at = read_claim(record)
        self.is_over = self.is_taken = self.is_dropped = False
        self.is_in_loop = self.is_in_thread = False
        self.holder: asyncio.Task[Any] | None = None  # the task that last had it
        self.observation: Observation | None = None
        self.interrupt: Callable[[], object] | None = None
        self.confirmation: Confirmation | None = None  # for its settlement

    def observe(self) -> None:
        carrier = self.record[self.label_at + 1 : self.body_at]
        waited = (claimed_at(self.stamp) - ready_at(self.record)) / 1000
        queue, attempt = self.holdings.queue, self.attempts + 1
        self.observation = Observation(queue, self.id, self.key, attempt, carrier, waited)

    def ack(self, result: Any) -> InvalidDocument | None:
        """A result that cannot be stored fails the document, and the error is returned."""
        try:
            payload = b"" if result is None else self.holdings.results.encode(result)
        except InvalidDocument as error:
            metrics.add(metrics.CODEC_ERRORS, self.holdings.queue)
            self.fail(error)
            return error
        self.end(DONE, payload)
        return None

    def raised(self, error: BaseException) -> None:
        if isinstance(error, Fail):
            self.fail(error, error.hold)
        else:
            self.retry(error, error.delay if isinstance(error, Retry) else None)

    def retry(
        self, error: BaseException, delay: float | None = None, lingers: bool = False
    ) -> None:
        options, attempt = self.holdings.options, self.attempts + 1
        if attempt > options.retries:
            return self.fail(error, lingers=lingers)
        if delay is None:
            delay = options.delay_after(attempt, error)
        level = logging.INFO if isinstance(error, Retry) else logging.WARNING
        reason = self._report(level, f"failed, and runs again in {delay:.3g} s", error)
        return self._settle("retry", reason, delay=delay, lingers=lingers)

    def fail(self, error: BaseException, hold: bool | None = None, lingers: bool = False) -> None:
        if hold is None:
            hold = self.holdings.options.on_key_failure == "hold"
        reason = self._report(logging.ERROR, "failed for good", error)
        self._settle("fail", reason, hold=hold, lingers=lingers)

    def discard(self, reason: str) -> None:
        self.log(logging.WARNING, f"was discarded: {reason}")
        self.end(verdict("discard"), encode_failure(Failure("Discarded", reason)))

    def take_away(self, verb: Verb | None) -> None:
        """With no verb, Redis has already done so."""
        if not self.is_over and not self.is_taken:
            if verb:
                self._settle(verb, lingers=True)
            else:
                metrics.add(metrics.LOST, self.holdings.queue)
                self._mark_taken()

    def time_out(self, limit: float) -> None:
        self.retry(TimeoutError(f"the attempt took longer than {limit:g} s"), lingers=True)

    def isolate(self) -> "Confirmation":
        """Tell Redis that it is about to run alone."""
        confirmation = self.holdings.loop.create_future()
        self.holdings.outbox.add((verdict("isolate"), self.id, self.stamp, b""), confirmation)
        return confirmation

    def check(self) -> "Confirmation":
        """Whether the claim is still ours, once Redis has had its updates."""
        outbox, confirmation = self.holdings.outbox, self.holdings.loop.create_future()
        if not outbox.confirm_latest((_PROGRESS, self.id, self.stamp), confirmation):
            outbox.add((_CHECK, self.id, self.stamp, b""), confirmation)
        return confirmation

    def report_progress(self, payload: bytes) -> None:
        if not self.is_over and not self.is_taken:
            self.holdings.outbox.add_latest((_PROGRESS, self.id, self.stamp, payload))

    def end(self, ending: bytes, payload: bytes = b"") -> None:
        """Called by the code that runs the claim, as its last word."""
        if self.is_over:
            return
        self.is_over = True
        if self.is_taken:
            ending, payload = UNSTARTED, b""  # says only that the code has exited
        holdings = self.holdings
        if ending is UNSTARTED and not self.is_taken:
            holdings.outbox.give_back((ending, self.id, self.stamp, payload))
        else:
            holdings.outbox.add((ending, self.id, self.stamp, payload), self.confirmation)
        holdings.forget(self)
        if self.observation:
            self.observation.end()

    def log(self, level: int, what: str, error: BaseException | None = None) -> None:
        log_document(
            level, self.holdings.queue, self.id.decode(), self.key, self.attempts + 1, what, error
        )

    def _report(self, level: int, what: str, error: BaseException) -> bytes:
        """Log a failure, and return it as it is stored."""
        if self.is_over or self.is_taken:
            return b""
        if self.observation:
            self.observation.note_error(error)
        failure = Failure.of(error)
        is_deliberate = isinstance(error, Retry | Fail) or not error.__traceback__
        self.log(level, f"{what}: {str(failure)[:500]!r}", None if is_deliberate else error)
        return encode_failure(failure)

    def _settle(
        self,
        verb: Verb,
        reason: bytes = b"",
        *,
        delay: float = 0,
        hold: bool = False,
        lingers: bool = False,
    ) -> None:
        lingers = lingers and not self.is_dropped
        ending = verdict(verb, delay, hold=hold, lingers=lingers)
        if lingers:
            self.holdings.outbox.add((ending, self.id, self.stamp, reason))
            self._mark_taken()
        else:
            self.end(ending, reason)

    def _mark_taken(self) -> None:
        self.is_taken = True
        self.holdings.set_aside(self)
        if self.is_dropped or not self.holder:  # no code has it, now or yet
            self.end(UNSTARTED)
        elif self.interrupt and not self.is_in_thread and not self.holdings.is_loop_ending():
            self.interrupt()

    @property
    def may_be_running(self) -> bool:
        return self.is_in_thread or bool(self.holder and not self.holder.done())

    def drop(self) -> None:
        """No code can settle it any more, so it need not linger when it is taken away."""
        self.is_dropped = True
        if self.is_taken:
            self.end(UNSTARTED)

    def expect_confirmation(self) -> "Confirmation":
        self.confirmation = asyncio.get_running_loop().create_future()
        return self.confirmation


def log_document(
    level: int,
    queue: str,
    id: str,
    key: str | None,
    attempt: int | None,
    what: str,
    error: BaseException | None = None,
) -> None:
    fields = {"queue": queue, "id": id, "key": key, "attempt": attempt}
    details = "".join(f", {name} {fields[name]!r}" for name in ("key", "attempt") if fields[name])
    logger.log(
        level, "Document %r (queue %r%s) %s", id, queue, details, what, exc_info=error, extra=fields
    )
