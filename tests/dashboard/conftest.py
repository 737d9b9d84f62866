from contextlib import AsyncExitStack
from typing import Any

import pytest

from aioredisq import Queue
from aioredisq.dashboard import Dashboard, allow_anyone
from tests.dashboard.support import Visitor


@pytest.fixture
async def stack(_no_task_left_behind):
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def make_queue(stack, url):
    def make(name="payments", **options):
        queue = Queue(name, Any, url=url, **options)
        stack.push_async_callback(queue.aclose, 0)
        return queue

    return make


@pytest.fixture
def queue(make_queue):
    return make_queue()


@pytest.fixture
def make_dashboard(stack, url):
    def make(**options):
        dashboard = Dashboard(**{"authorize": allow_anyone, "url": url} | options)
        stack.push_async_callback(dashboard.aclose)
        return dashboard

    return make


@pytest.fixture
def make_visitor(stack, make_dashboard):
    def make(**options):
        visitor = Visitor(make_dashboard(**options))
        stack.push_async_callback(visitor.client.aclose)
        return visitor

    return make


@pytest.fixture
def visitor(make_visitor):
    return make_visitor()
