"""An outage is logged once, and its end only when it has ended."""

import logging

import pytest

from aioredisq import RedisUnavailable
from tests.faults.helpers import echo
from tests.support import eventually


async def test_reads_and_subscriptions_that_resume_first_do_not_end_an_outage(
    own_server, open_queue, caplog
):
    caplog.set_level(logging.INFO, "aioredisq")
    queue = open_queue(own_server.url, reconnect_for=0.3)
    async with queue.consuming(echo):
        await eventually(queue.consumers)
        own_server.kill()
        await eventually(lambda: "is unavailable" in caplog.text)
        with pytest.raises(RedisUnavailable):
            await queue.consumers()
        own_server.restart(min_replicas_to_write=1)
        await queue.consumers()
        await eventually(lambda: own_server.call("PUBSUB", "SHARDCHANNELS"))
        own_server.call("CONFIG", "RESETSTAT")
        await eventually(lambda: "errorstat_NOREPLICAS" in own_server.info("errorstats"))
        assert [record.levelname for record in caplog.records] == ["WARNING"]
        own_server.call("CONFIG", "SET", "min-replicas-to-write", 0)
        await eventually(lambda: "is available again" in caplog.text)
