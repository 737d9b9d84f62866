from contextlib import AsyncExitStack
from typing import Any

import pytest

from aioredisq import Queue
from tests.flow.support import NAME


@pytest.fixture
async def new_queue(url):
    """Each call gives another object, and so another consumer, for the same queue."""
    async with AsyncExitStack() as stack:

        def new_queue(type=Any, **options):
            queue = Queue(NAME, type, url=url, **options)
            stack.push_async_callback(queue.aclose, 0)
            return queue

        yield new_queue


@pytest.fixture
def queue(new_queue):
    return new_queue()


@pytest.fixture(params=[None, "k"], ids=["unkeyed", "keyed"])
def key(request):
    return request.param
