"""What a queue says about its documents and itself."""

import traceback
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, Generic, Self

from typing_extensions import TypeVar

T = TypeVar("T", default=Any)
R = TypeVar("R", default=Any)

_MAX_MESSAGE = 4_000
_MAX_TRACEBACK = 16_000


class State(StrEnum):
    """Where a document is in its life. Calls that take a state also take its value."""

    SCHEDULED = "scheduled"
    WAITING = "waiting"
    PROCESSING = "processing"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        """Whether waiters get an outcome. Only a replay moves a document on from here."""
        return self in (State.DONE, State.FAILED, State.CANCELLED)


def _clip(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True, slots=True)
class Failure:
    """An error as text, so that any process can read it."""

    type: str
    message: str
    traceback: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        """Describe an exception, clipping what is very long."""
        report = traceback.TracebackException.from_exception(error)
        return cls(
            _clip(error.__class__.__name__, _MAX_MESSAGE),
            _clip(str(report), _MAX_MESSAGE),
            _clip("".join(report.format()), _MAX_TRACEBACK) if error.__traceback__ else "",
        )

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True, slots=True, kw_only=True)
class Status(Generic[T, R]):
    """A document at one moment. Times are the server's."""

    id: str
    key: str | None
    state: State
    doc: T | None
    """None once it is done, or if it does not decode as the queue's type."""
    body: bytes | None = field(repr=False)
    """The document as it is stored. None once it is done."""
    size: int
    """The bytes of its body, or of its result once it is done."""
    attempts: int
    """Those that have ended, and the one that is running. Crashes and releases do not count."""
    priority: int
    error: Failure | None
    """Why its last attempt failed, or why it was cancelled if not by `cancel`."""
    result: R | None
    progress: Any
    blocked_by: str | None
    """The id of the failed document that holds its key."""
    holds_key: bool
    """Whether it has failed and its key waits for it."""
    consumer: str | None
    """The name of the consumer that is running it."""
    pushed_at: datetime
    due_at: datetime | None
    """When it stops being scheduled. None in other states, and while it awaits a dependency."""
    started_at: datetime | None
    """When it was last claimed."""
    finished_at: datetime | None


@dataclass(frozen=True, slots=True)
class Counts:
    """How many documents are in each state. Done and cancelled ones count while they are kept."""

    scheduled: int
    waiting: int
    processing: int
    done: int
    failed: int
    cancelled: int
    ready: int
    """Those that could start now: due, not paused, not behind their key, or left by a dead
    consumer. The head of a paused or limited key counts until a consumer has passed it over."""
    held_keys: int
    oldest_ready_age: float
    """Seconds for which the next ready document has been ready; 0 if there is none."""
    paused: bool
    total_done: int
    """How many the whole queue has ever finished. Two readings give its throughput."""


@dataclass(frozen=True, slots=True)
class ConsumerInfo:
    """A consumer, as of its last heartbeat."""

    name: str
    heard_at: datetime
    host: str
    pid: int
    running: int


@dataclass(frozen=True, slots=True)
class Schedule:
    """A recurring document's rule. It has either `cron` and `tz`, or `every` seconds."""

    name: str
    next_at: datetime
    cron: str | None
    tz: str | None
    every: float | None


@dataclass(frozen=True, slots=True)
class Health:
    """Whether Redis answers, and whether each of this object's background loops is alive.
    True when all is well."""

    redis: bool
    loops: dict[str, bool]
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.redis and all(self.loops.values())

    def __bool__(self) -> bool:
        return self.ok
