"""Waiting on conditions, so that no test depends on how long a sleep is."""

import asyncio
import inspect
import time

_INTERVAL = 0.01


async def eventually(condition, *, timeout=15):
    """Return the first true value of `condition()`, which is awaited if it is awaitable."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check_deadline(deadline, condition, value, timeout)
        await asyncio.sleep(_INTERVAL)


def wait_until(condition, *, timeout=30):
    """The blocking `eventually`, for code outside an event loop."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check_deadline(deadline, condition, value, timeout)
        time.sleep(_INTERVAL)
    assert not inspect.isawaitable(value), "an async condition needs `await eventually(...)`"
    return value


def _check_deadline(deadline, condition, value, timeout):
    __tracebackhide__ = True
    if time.monotonic() > deadline:
        name = getattr(condition, "__qualname__", condition)
        raise AssertionError(f"{name} was still {value!r} after {timeout} s")
