import asyncio
import json
import random
from collections import defaultdict
from contextlib import AsyncExitStack, ExitStack

import pytest
from redis import Redis

from aioredisq import ConfigurationError, DocumentFailed, Queue, ServerError
from aioredisq.interop import Job, Resque, Sidekiq
from tests.interop.support import (
    SOURCE,
    ResqueSide,
    SidekiqSide,
    feeding,
    first_argument,
    waiting_jobs,
)
from tests.support import Cluster, SentinelGroup, eventually
from tests.support.processes import Program
from tests.support.queues import until_counts

FEEDER = """
    import asyncio, sys, time
    from aioredisq import Queue, interop

    def slow_key(job):
        time.sleep(0.0002)

    client = getattr(interop, sys.argv[1])()
    asyncio.run(client.feed(Queue("imports", interop.Job), source="python", key=slow_key))
"""


async def test_a_keys_jobs_run_one_at_a_time_in_order(ruby, client, queue):
    started, running = defaultdict(list), set()

    async def load(job):
        account, number = job.args
        assert account not in running
        running.add(account)
        started[account].append(number)
        await asyncio.sleep(0)
        running.remove(account)

    async with AsyncExitStack() as stack:
        for _ in range(3):
            await stack.enter_async_context(feeding(client, queue, key=first_argument))
        await stack.enter_async_context(queue.consuming(load, concurrency=20))
        for start in range(0, 900, 30):
            ruby.enqueue(*(ruby.payload(n % 7, n) for n in range(start, start + 30)))
            await asyncio.sleep(0)
        await until_counts(queue, done=900)
    assert started == {account: list(range(account, 900, 7)) for account in range(7)}


async def test_a_jid_can_be_waited_for(sidekiq, queue):
    jid = await sidekiq.push("Add", 2, 3, queue=SOURCE)
    async with feeding(sidekiq, queue), queue.consuming(lambda job: sum(job.args)):
        assert await queue.wait_for(jid, allow_unknown=True, timeout=15) == 5


async def test_killed_feeders_lose_double_and_reorder_nothing(ruby, queue, url):
    chance, payloads = random.Random(1), []
    with ExitStack() as stack:
        feeders = [
            stack.enter_context(Program(FEEDER, url, ruby.client.__name__)) for _ in range(4)
        ]
        await eventually(lambda: ruby.redis.info()["blocked_clients"] == 4, timeout=60)
        for feeder in feeders:
            more = [ruby.payload(chance.randrange(3)) for _ in range(1000)]
            ruby.enqueue(*more)
            payloads += more
            await asyncio.sleep(chance.uniform(0, 0.2))
            if feeder is not feeders[-1]:
                feeder.kill()
        await until_counts(queue, waiting=len(payloads))
    assert [job.payload for job in await waiting_jobs(queue)] == payloads
    assert ruby.queued() == []


@pytest.mark.parametrize("fault", ["drop_reply", "drop_command"])
async def test_identical_payloads_stay_separate_through_a_resend(redis, proxy, fault):
    ruby = ResqueSide(redis)
    async with Queue("imports", Job, url=proxy.url) as queue, Resque(url=proxy.url) as resque:
        async with feeding(resque, queue):
            ruby.enqueue(ruby.payload("warm"))
            await until_counts(queue, waiting=1)
            was_cut = getattr(proxy, fault)(b"twin")
            ruby.enqueue(*[ruby.payload("twin")] * 600)
            await eventually(lambda: not ruby.queued())
        statuses = [status async for status in queue.list("waiting")]
    assert was_cut.is_set()
    assert len(statuses) == 601
    assert all(status.id == status.doc.id for status in statuses)


async def test_a_jid_in_use_runs_under_a_new_id(sidekiq, queue, redis, caplog):
    ruby = SidekiqSide(redis)
    payloads = [json.dumps({"class": "A", "args": [n], "jid": "same"}).encode() for n in range(3)]
    async with feeding(sidekiq, queue):
        ruby.enqueue(*payloads[:2])
        await until_counts(queue, waiting=2)
        ruby.enqueue(payloads[2])
        await eventually(lambda: caplog.text.count("'same' is in use") == 2)
    jobs = await waiting_jobs(queue)
    assert [job.payload for job in jobs] == payloads
    assert [job.id == "same" for job in jobs] == [True, False, False]


async def test_what_is_no_job_fails_with_its_bytes(ruby, client, queue):
    bad = [
        b"",
        b"not json",
        b"\xff\xfe\x00",
        b"[1]",
        b'{"args":[]}',
        b'{"class":"A","args":7,"jid":"known"}',
        b'{"class":[],"args":[],"jid":[]}',
        b'{"class":"A","args":[NaN]}',
        b'{"class":"A","args":' + b"[" * 100_000,
    ]
    ruby.enqueue(ruby.payload(1), *bad, ruby.payload(2))
    async with feeding(client, queue, key=first_argument):
        await until_counts(queue, waiting=2, failed=len(bad), ready=2)
    failed = [status async for status in queue.list("failed")]
    assert [status.doc.payload for status in failed] == bad
    assert {status.error.type for status in failed} == {"InvalidDocument"}
    with pytest.raises(DocumentFailed):
        await queue.wait_for("known")
    assert [it.doc.args for it in await queue.receive_many(2, 15)] == [[1], [2]]


async def test_a_job_with_no_key_to_be_had_fails_and_can_be_replayed(ruby, client, queue):
    payloads = [ruby.payload(), ruby.payload(5), ruby.payload("")]
    ruby.enqueue(*payloads)
    async with feeding(client, queue, key=lambda job: job.args[0]):
        await until_counts(queue, failed=3, waiting=0, ready=0)
    failed = [status async for status in queue.list("failed")]
    assert [status.error.type for status in failed] == ["IndexError", "TypeError", "ValueError"]
    assert await queue.replay() == 3
    assert [it.doc.payload for it in await queue.receive_many(3, 15)] == payloads


async def test_a_job_over_max_bytes_fails_and_holds_its_key(ruby, client, url):
    payloads = [ruby.payload("a", text) for text in ("before", "x" * 2_000_000, "after")]
    ruby.enqueue(*payloads, ruby.payload("b"))
    async with Queue("imports", Job, url=url, max_bytes=1000) as queue:
        async with feeding(client, queue, key=first_argument):
            await until_counts(queue, failed=1, waiting=3, held_keys=1)
        (failed,) = [status async for status in queue.list("failed")]
        assert (failed.error.type, failed.doc.payload) == ("DocumentTooLarge", payloads[1])
        await queue.replay()
        seen = []
        async with queue.consuming(seen.append):
            await until_counts(queue, done=4)
    assert [job.payload for job in seen if job.args[0] == "a"] == payloads


async def test_jobs_beyond_max_waiting_stay_in_the_source(ruby, client, url):
    payloads, seen = [ruby.payload(n) for n in range(25)], []
    ruby.enqueue(*payloads)
    queue = Queue("imports", Job, url=url, max_waiting=10)
    async with queue, feeding(client, queue), feeding(client, queue):
        await until_counts(queue, waiting=10)
        assert ruby.queued() == payloads[10:]
        async with queue.consuming(seen.append):
            await until_counts(queue, done=25)
    assert [job.payload for job in seen] == payloads


async def test_a_batch_is_bounded_in_bytes(ruby, client, queue):
    ruby.enqueue(*(ruby.payload("x" * 100_000) for _ in range(30)))
    ruby.redis.config_resetstat()
    async with feeding(client, queue):
        await until_counts(queue, waiting=30)
    assert ruby.redis.info("commandstats")["cmdstat_ltrim"]["calls"] >= 6


async def test_an_idle_feed_blocks_and_does_not_spin(ruby, client, queue):
    def calls(command):
        return ruby.redis.info("commandstats").get(f"cmdstat_{command}", {"calls": 0})["calls"]

    async with feeding(client, queue), feeding(client, queue):
        await eventually(lambda: ruby.redis.info()["blocked_clients"] == 2)
        ruby.redis.config_resetstat()
        await asyncio.sleep(0.6)
        assert calls("evalsha") + calls("blmove") <= 40


async def test_a_full_redis_still_drains(own_server):
    with Redis.from_url(own_server.url) as redis:
        ruby = SidekiqSide(redis)
        ruby.enqueue(*(ruby.payload(n) for n in range(1500)))
        ruby.schedule([(1, ruby.payload(1500))])
        redis.config_set("maxmemory", 1)
    seen = []
    async with (
        Queue("imports", Job, url=own_server.url) as queue,
        Sidekiq(own_server.url) as client,
        feeding(client, queue),
    ):
        await until_counts(queue, waiting=1000)
        async with queue.consuming(seen.append):
            await eventually(lambda: len(seen) == 1501, timeout=30)
    assert [job.args for job in seen] == [[n] for n in range(1501)]


@pytest.mark.parametrize("how", ["stop", "close the queue", "close the client"])
async def test_a_feed_ends_and_takes_nothing_more(ruby, client, queue, how):
    async with feeding(client, queue) as feed:
        await eventually(lambda: ruby.redis.info()["blocked_clients"])
        if how == "stop":
            queue.stop()
        else:
            await (queue if how == "close the queue" else client).aclose()
        ruby.enqueue(ruby.payload())
        await asyncio.wait_for(feed, 15)
    assert len(ruby.queued()) == 1


async def test_a_stop_applies_to_a_feed_that_has_not_started(client, queue):
    feed = client.feed(queue, source=SOURCE)
    queue.stop()
    assert await asyncio.wait_for(feed, 15) is None


async def test_a_feed_outlasts_an_outage(ruby, queue, proxy, caplog):
    proxy.refuse()
    far = Queue("imports", Job, url=proxy.url, reconnect_for=0.1)
    async with far, ruby.client(url=proxy.url) as client, feeding(client, far):
        for count in (1, 2):
            await eventually(lambda n=count: caplog.text.count("is unavailable") >= n)
            ruby.enqueue(ruby.payload())
            await asyncio.sleep(0.3)  # longer than any one call keeps trying
            proxy.heal()
            await until_counts(queue, waiting=count)
            proxy.refuse()


async def test_another_address_of_the_same_database_will_do(ruby, queue, proxy):
    ruby.enqueue(ruby.payload())
    async with ruby.client(url=proxy.url) as client, feeding(client, queue):
        await until_counts(queue, waiting=1)
    assert ruby.redis.keys("*marker*") == []


async def test_another_database_is_refused(sidekiq, url, own_server):
    for other in (f"{url}/1", own_server.url):
        async with Queue("imports", Job, url=other) as queue:
            with pytest.raises(ConfigurationError, match="same Redis database"):
                await sidekiq.feed(queue, source=SOURCE)


async def test_misuse_is_refused_before_any_job_moves(sidekiq, queue, url, redis):
    async def key(job):
        return "a"

    for type in (dict, bytes):
        with pytest.raises(TypeError, match=r"Queue\('imports', Job\)"):
            sidekiq.feed(Queue("imports", type, url=url), source=SOURCE)
    with pytest.raises(TypeError, match="plain function"):
        sidekiq.feed(queue, source=SOURCE, key=key)
    redis.set(f"queue:{SOURCE}", "x")
    with pytest.raises(ServerError, match="WRONGTYPE"):
        await sidekiq.feed(queue, source=SOURCE)


async def test_a_cluster_is_refused(sidekiq):
    with Cluster(replicas=0) as cluster:
        with pytest.raises(ConfigurationError, match="Cluster"):
            await Resque(url=cluster.url).push("Import")
        async with Queue("imports", Job, url=cluster.url) as queue:
            with pytest.raises(ConfigurationError, match="Cluster"):
                await sidekiq.feed(queue, source=SOURCE)


async def test_a_failover_loses_no_job():
    with SentinelGroup() as group:
        async with Queue("imports", Job, url=group.url) as queue:
            async with Sidekiq(url=group.url, reconnect_for=30) as client, feeding(client, queue):
                jids = []
                crash = asyncio.create_task(asyncio.to_thread(group.kill_primary))
                while not crash.done():
                    jids += await client.push_many("Import", [[1]] * 5, queue=SOURCE)
                await crash
                jids.append(await client.push("Import", queue=SOURCE))
                await until_counts(queue, waiting=len(jids))
            assert [job.id for job in await waiting_jobs(queue)] == jids
