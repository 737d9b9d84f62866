"""The calls that wait for a document's outcome."""

import asyncio
from contextlib import nullcontext, suppress

from aioredisq.codec import Codec
from aioredisq.documents import Failure, R, State
from aioredisq.durations import Duration, to_limit
from aioredisq.errors import DocumentCancelled, DocumentFailed, QueueClosed, QueueError
from aioredisq.names import check_name
from aioredisq.session import Session
from aioredisq.store.messages import PushOptions
from aioredisq.store.records import Snapshot
from aioredisq.tasks import cancel_and_wait, finish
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
    with (
        session.producer.long_calls.one() if cancel else nullcontext(),
        Watch(session.waiters, id, OUTCOME, False, True) as watch,
    ):
        options.watcher = session.waiters.token
        watch.missed_news |= options.expires is not None
        push = session.producer.push_traced(id, key, options, body, timeout)
        # To cancel the document we must learn whether it was stored, even if the caller leaves.
        pushing = asyncio.Task(push) if cancel else None
        try:
            reply = await (asyncio.shield(pushing) if pushing else push)
            watch.pushed(None if reply is None else int.from_bytes(reply[-7:]) + 1)
            while not (snapshot := await watch.next(deadline)).state.is_final:
                pass
        except (TimeoutError, QueueClosed, asyncio.CancelledError):
            if pushing:
                await finish(_cancel_if_stored(session, id, pushing), "cancel")
            raise
        return snapshot


async def _cancel_if_stored(
    session: Session, id: str, pushing: "asyncio.Task[bytes | None]"
) -> None:
    await session.producer.flush()
    await asyncio.sleep(0)
    await cancel_and_wait(pushing)  # if it is still going, it is waiting for room
    with suppress(QueueError):
        if not pushing.cancelled() and pushing.result() is not None:
            await session.operator.apply("cancel", id)


def result_of(snapshot: Snapshot, results: Codec[R]) -> R:
    if snapshot.state is State.DONE:
        result: R = snapshot.decode(results)
        return result
    if snapshot.state is State.CANCELLED:
        raise DocumentCancelled(snapshot.id)
    raise DocumentFailed(snapshot.id, snapshot.error or Failure("Unknown", ""))
