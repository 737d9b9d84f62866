import asyncio

import pytest

from aioredisq import Queue


@pytest.fixture
async def open_queue():
    """Builds queues, each as if in a process of its own, and closes them after the test."""
    queues = []

    def build(url, type=str, *, name="jobs", **options):
        # Queues with the same URL would share their connections.
        own_url = url and f"{url}?client_name=queue-{len(queues)}"
        queues.append(Queue(name, type, url=own_url, **options))
        return queues[-1]

    yield build
    await asyncio.gather(*(queue.aclose(grace=0) for queue in queues))
