import pytest

from aioredisq.dashboard import Dashboard, allow_anyone
from tests.dashboard.support import Visitor


@pytest.fixture
def queue(make_queue):
    return make_queue("payments")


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
