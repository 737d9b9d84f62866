"""Noticing changes to the application's source, for `--reload`."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import watchfiles

from aioredisq.cli.worker.logs import logger


@contextmanager
def watching_sources(on_change: Callable[[], None]) -> Iterator[None]:
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    is_over = threading.Event()

    def watch() -> None:
        for changes in watchfiles.watch(
            Path.cwd(),
            watch_filter=watchfiles.PythonFilter(),
            stop_event=is_over,
            ignore_permission_denied=True,
        ):
            logger.info("Reloading, since %s changed", min(path for _, path in changes))
            on_change()

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
