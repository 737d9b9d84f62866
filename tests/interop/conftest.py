import pytest
from redis import Redis

from aioredisq import Queue
from aioredisq.interop import Job, Resque, Sidekiq
from tests.interop.support import ResqueSide, SidekiqSide


@pytest.fixture
def redis(url):
    with Redis.from_url(url, protocol=2) as client:
        yield client


@pytest.fixture(params=[SidekiqSide, ResqueSide], ids=["sidekiq", "resque"])
def ruby(request, redis):
    return request.param(redis)


@pytest.fixture
async def client(ruby, url):
    async with ruby.client(url=url) as client:
        yield client


@pytest.fixture
async def sidekiq(url):
    async with Sidekiq(url=url) as client:
        yield client


@pytest.fixture
async def resque(url):
    async with Resque(url=url) as client:
        yield client


@pytest.fixture
async def queue(url):
    async with Queue("imports", Job, url=url) as queue:
        yield queue
