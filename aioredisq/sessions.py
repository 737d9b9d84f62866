"""A queue's sessions: which one serves a caller, and when it closes."""

import asyncio
from asyncio import AbstractEventLoop
from dataclasses import dataclass
from typing import Any

from aioredisq.session import Session
from aioredisq.tasks import finish, spawn


@dataclass
class _Blocks:
    """The open `async with` blocks of one event loop."""

    is_borrowed: bool  # whether the queue was already in use when the first of them began
    count: int = 0


class Sessions:
    def __init__(self) -> None:
        self.current: dict[AbstractEventLoop, Session] = {}
        self._closing: set[Session] = set()
        self._blocks: dict[AbstractEventLoop, _Blocks] = {}

    def add(self, session: Session) -> Session:
        for loop in list(self.current):
            if loop.is_closed():
                self.current.pop(loop, None)
        self.current[session.loop] = session
        return session

    def pass_over_closing(self) -> None:
        """A closing session still serves its handlers' calls. But a new consumer or block gets
        another, or it would hold the close up or be cut off by it."""
        if self._closing and (session := self._here()) and session in self._closing:
            self._retire(session)

    def enter_block(self) -> None:
        self.pass_over_closing()
        first = _Blocks(self._is_in_use())
        self._blocks.setdefault(asyncio.get_running_loop(), first).count += 1

    def leave_block(self) -> bool:
        """Returns whether the queue should now close."""
        loop = asyncio.get_running_loop()
        if not (blocks := self._blocks.get(loop)):  # it began in the process that forked this one
            return True
        blocks.count -= 1
        if blocks.count:
            return False
        del self._blocks[loop]
        return not (blocks.is_borrowed and self._is_in_use())

    def stop(self, grace: float) -> None:
        for session in {*self.current.copy().values(), *self._closing.copy()}:
            session.stop(grace)

    async def close(self, grace: float) -> None:
        session, closer = self._here(), asyncio.current_task()
        for other in self._closing.copy():
            if other is not session and other.loop is asyncio.get_running_loop():
                other.stop(grace)
        if session:
            self._closing.add(session)
            if session.is_handler(closer):
                session.stop(grace)
                spawn(self._close(session, grace, None), "close")  # it waits for this handler
            else:
                await finish(self._close(session, grace, closer), "close")

    async def _close(
        self, session: Session, grace: float, closer: asyncio.Task[Any] | None
    ) -> None:
        deadline = session.loop.time() + grace
        try:
            await session.close_consumers(deadline, closer)
        finally:
            self._retire(session)
            self._closing.discard(session)
        await session.close(deadline)

    def _retire(self, session: Session) -> None:
        if self.current.get(session.loop) is session:
            del self.current[session.loop]

    def _here(self) -> Session | None:
        return self.current.get(asyncio.get_running_loop())

    def _is_in_use(self) -> bool:
        session = self._here()
        return session is not None and session.is_in_use
