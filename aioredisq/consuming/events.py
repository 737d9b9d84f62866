"""Logs what a script did on the side."""

import logging
from typing import Any

from aioredisq.consuming.claim import log_document

_EVENTS = {
    b"reaped": (logging.WARNING, "was taken back from a consumer that died or froze"),
    b"poisoned": (logging.ERROR, "failed for good: its consumer died while running nothing else"),
    b"missing": (logging.ERROR, "failed for good: its body was deleted from Redis"),
    b"held": (logging.ERROR, "holds its key until it is replayed, cancelled or deleted"),
}


def log_events(queue: str, events: list[list[Any]]) -> None:
    for event, id, key, attempts in events:
        level, what = _EVENTS[event]
        log_document(level, queue, id.decode(), key.decode() or None, attempts, what)
