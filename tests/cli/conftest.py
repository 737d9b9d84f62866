import asyncio
import sys
from typing import Any

import pytest

from aioredisq import Queue
from aioredisq.cli.app import run
from tests.cli.support import Outcome, Running


@pytest.fixture
async def queue(url):
    async with Queue("orders", Any, url=url, retries=0) as queue:
        yield queue


@pytest.fixture
def cli(url, capsys, monkeypatch, tmp_path):
    """Runs a command in a thread, which is much quicker than a process."""
    monkeypatch.setenv("REDIS_URL", url)

    async def call(*args, stdin=b""):
        (path := tmp_path / "stdin").write_bytes(stdin)
        with path.open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            code = await asyncio.to_thread(run, [str(arg) for arg in args])
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture
def start(url, tmp_path):
    """Starts a command as a process, in `tmp_path`."""
    started = []

    def start(*args, **options):
        started.append(Running(args, tmp_path, **{"url": url} | options))
        return started[-1]

    yield start
    for running in started:
        running.close()
