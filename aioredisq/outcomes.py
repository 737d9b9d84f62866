"""The calls that wait for a document's outcome."""

import asyncio
from contextlib import suppress

from aioredisq.codec import Codec
from aioredisq.documents import Failure, R, State
from aioredisq.durations import Duration, to_limit
from aioredisq.errors import DocumentCancelled, DocumentFailed, QueueError
from aioredisq.names import check_name
from aioredisq.session import Session
from aioredisq.store.messages import PushOptions
from aioredisq.store.records import Snapshot
from aioredisq.tasks import finish
from aioredisq.waiting import EVERY_CHANGE, OUTCOME, Watch


def deadline_after(timeout: Duration | None) -> float | None:
    seconds = to_limit("timeout", timeout)
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


def watching(session: Session, id: str, every_change: bool, allow_unknown: bool) -> Watch:
    interest = EVERY_CHANGE if every_change else OUTCOME
    return Watch(session.waiters, check_name("id", id), interest, allow_unknown, False)


async def wait_for(
    session: Session, id: str, state: State | None, timeout: Duration | None, allow_unknown: bool
) -> Snapshot:
    deadline = deadline_after(timeout)
    with watching(session, id, state is not None, allow_unknown) as watch:
        while True:
            snapshot = await watch.next(deadline)
            if snapshot.state.is_final or (state and snapshot.has_been(state)):
                return snapshot


async def push_and_wait(
    session: Session,
    document: tuple[str, str, PushOptions, bytes],
    timeout: float | None,
    cancel: bool,
) -> Snapshot:
    """The push itself registers the waiter, so a small result costs no further round trip."""
    id, key, options, body = document
    deadline = None if timeout is None else session.loop.time() + timeout
    is_ours = not options.chosen_id  # a chosen id may turn out to be someone else's document
    with Watch(session.waiters, id, OUTCOME, False, True) as watch:
        options.watcher = session.waiters.token
        watch.missed_news |= options.expires is not None
        try:
            reply = await session.producer.push_traced(id, key, options, body, timeout)
            is_ours = reply is not None
            watch.pushed((reply and int.from_bytes(reply[-7:]) + 1) or None)
            while not (snapshot := await watch.next(deadline)).state.is_final:
                pass
        except (TimeoutError, asyncio.CancelledError):
            if cancel and is_ours:
                await finish(_cancel(session, id), "cancel")
            raise
        return snapshot


async def _cancel(session: Session, id: str) -> None:
    await session.producer.flush()  # the push may still be on the wire
    with suppress(QueueError):
        await session.operator.apply("cancel", id)


def result_of(snapshot: Snapshot, results: Codec[R]) -> R:
    if snapshot.state is State.DONE:
        result: R = snapshot.decode(results)
        return result
    if snapshot.state is State.CANCELLED:
        raise DocumentCancelled(snapshot.id)
    raise DocumentFailed(snapshot.id, snapshot.error or Failure("Unknown", ""))
