"""Jobs that Ruby scheduled, with no Ruby process to promote them."""

import json
import math
import time

import pytest

from tests.interop.support import SOURCE, SidekiqSide, feeding, waiting_jobs
from tests.support.queues import until_counts


def pile(ruby, count, seconds):
    """Other queues' overdue jobs, in the order in which Redis keeps them."""
    jobs = [(1000 + n % seconds, ruby.payload(f"{n:06}", queue="other")) for n in range(count)]
    return sorted(jobs)


async def test_a_job_arrives_at_its_time_and_not_before(ruby, client, queue):
    due = math.ceil(time.time() + 0.3)
    later = (due + 3600, ruby.payload("later"))
    async with feeding(client, queue):
        ruby.schedule([(due, ruby.payload("soon")), later])
        await until_counts(queue, waiting=1)
    (status,) = [status async for status in queue.list("waiting")]
    assert status.pushed_at.timestamp() >= due
    assert status.doc.args == ["soon"]
    assert ruby.scheduled() == [later]


async def test_other_queues_jobs_are_left_alone(ruby, client, queue):
    others = [
        ruby.payload(SOURCE, {"queue": SOURCE}, queue="other"),
        ruby.payload(queue=f"{SOURCE}2"),
        b'not json "python"',
        b'{"class":"python","args":[]}',
    ]
    ruby.schedule([(5, others[0]), (5, ruby.payload()), *((5, it) for it in others[1:])])
    before = [job for job in ruby.scheduled() if job[1] in others]
    async with feeding(client, queue):
        await until_counts(queue, waiting=1)
    assert ruby.scheduled() == before


@pytest.mark.parametrize("source", ["bäck/end<1>", "åäö"])
async def test_a_name_is_found_however_it_is_escaped(ruby, client, queue, source):
    escaped = ruby.payload(queue=source).replace(b"/", rb"\/").replace(b"<", rb"\u003c")
    ruby.schedule([(5, escaped)])
    async with feeding(client, queue, source):
        await until_counts(queue, waiting=1)


@pytest.mark.parametrize("seconds", [1, 40])
async def test_several_feeders_promote_a_backlog_once_and_in_order(ruby, client, queue, seconds):
    names = [SOURCE, "second", "other"]
    jobs = [
        (5 + n * seconds // 3000, ruby.payload(f"{n:04}", queue=names[n % 3])) for n in range(3000)
    ]
    ruby.schedule(jobs)
    async with (
        feeding(client, queue, "second"),
        feeding(client, queue),
        feeding(client, queue),
    ):
        await until_counts(queue, waiting=2000)
    ours = [job.args for job in await waiting_jobs(queue) if job.fields["queue"] == SOURCE]
    assert ours == [[f"{n:04}"] for n in range(0, 3000, 3)]
    assert ruby.scheduled() == jobs[2::3]


@pytest.mark.parametrize("seconds", [1, 500])
async def test_a_pile_of_overdue_jobs_hides_none_of_ours(ruby, client, queue, seconds):
    others = pile(ruby, 12_000, seconds)
    ruby.schedule([*others, (999, ruby.payload("first")), (2000, ruby.payload("last"))])
    async with feeding(client, queue):
        await until_counts(queue, waiting=2)
        ruby.schedule([(time.time(), ruby.payload("now")), (1000, ruby.payload("backdated"))])
        await until_counts(queue, waiting=4)
    assert ruby.scheduled() == others


async def test_a_due_job_does_not_wait_for_the_pile_to_be_read(ruby, client, queue):
    ruby.schedule([*pile(ruby, 60_000, 100), (2000, ruby.payload("beyond the pile"))])
    async with feeding(client, queue):
        await until_counts(queue, waiting=1)  # so the sweep is starting again
        ruby.schedule([(1095, ruby.payload("backdated")), (time.time() + 0.1, ruby.payload("due"))])
        await until_counts(queue, waiting=3)
    assert [job.args for job in await waiting_jobs(queue)][1:] == [["due"], ["backdated"]]


async def test_sidekiqs_retries_arrive_too_and_get_an_enqueued_at(sidekiq, queue, redis):
    payload = SidekiqSide(redis).payload(2**70, 1.0, {})
    redis.zadd("retry", {payload: 5})
    async with feeding(sidekiq, queue):
        await until_counts(queue, waiting=1)
    (job,) = await waiting_jobs(queue)
    enqueued_at = job.fields.pop("enqueued_at")
    assert enqueued_at == pytest.approx(time.time(), abs=30)
    assert repr(job.fields) == repr(json.loads(payload))
    assert redis.smembers("queues") == {SOURCE.encode()}


async def test_resques_identical_jobs_are_separate_and_leave_no_keys(resque, queue, redis):
    await resque.push_many("Import", [[1]] * 3, queue=SOURCE, delay=0.01)
    async with feeding(resque, queue):
        await until_counts(queue, waiting=3)
    assert sorted(redis.keys("resque:*")) == [b"resque:aioredisq:receipts", b"resque:queues"]
