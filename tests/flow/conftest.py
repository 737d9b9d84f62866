from functools import partial

import pytest

from tests.flow.support import NAME


@pytest.fixture
def new_queue(make_queue):
    """Each call gives another object, and so another consumer, for the same queue."""
    return partial(make_queue, NAME)


@pytest.fixture
def queue(new_queue):
    return new_queue()


@pytest.fixture(params=[None, "k"], ids=["unkeyed", "keyed"])
def key(request):
    return request.param
