"""Blocking code inside an async handler."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

import anyio

P = ParamSpec("P")
V = TypeVar("V")


async def to_thread(function: Callable[P, V], /, *args: P.args, **kwargs: P.kwargs) -> V:
    """As `asyncio.to_thread`, but a cancellation comes through only once the thread has returned.

    A key is freed when its handler exits. With `asyncio.to_thread`, a handler that is cancelled
    exits while its thread runs on, and the key's next document may overtake it.
    """
    call = partial(contextvars.copy_context().run, function, *args, **kwargs)
    thread = asyncio.get_running_loop().run_in_executor(None, call)
    cancellation = None
    while not thread.done():
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([thread])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        thread.exception()  # nobody is left to hear of it
        raise cancellation
    return thread.result()
