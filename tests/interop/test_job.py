"""Reading payloads. The recorded ones were written by the programs that each names."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from aioredisq import InvalidDocument, Queue
from aioredisq.interop import GlobalID, Job
from tests.interop.support import SOURCE, feeding, waiting_jobs
from tests.support.queues import until_counts

RECORDED = [
    json.loads(line)
    for line in Path(__file__).with_name("recorded_payloads.jsonl").read_bytes().splitlines()
]
RECORDED_AT = datetime(2027, 1, 2, 9, 47, tzinfo=UTC)
MOMENT = datetime(2024, 1, 2, 3, 4, 5, 678901, UTC)
ACTIVE_JOB_CALLS = {
    "activejob_plain": ([1, "two"], {}),
    "activejob_scheduled": ([1], {}),
    "activejob_hashes_globalid_kwargs": (
        [{"s": 1}, {"sym": 1, "s": 2}, {"a": 1}, GlobalID("gid://shop/User/42")],
        {"force": True},
    ),
    "activejob_serializers": (
        ["sym", MOMENT, date(2024, 1, 2), MOMENT, MOMENT, timedelta(seconds=90), "String"],
        {},
    ),
}


def active_job(*arguments):
    description = {"job_class": "Report", "arguments": arguments}
    payload = {"class": "Sidekiq::ActiveJob::Wrapper", "args": [description]}
    return Job.from_payload(json.dumps(payload).encode())


@pytest.mark.parametrize("record", RECORDED, ids=lambda it: f"{it['writer']} {it['case']}")
def test_a_recorded_payload_reads_correctly(record):
    payload, fields = record["payload"].encode(), json.loads(record["payload"])
    job = Job.from_payload(payload)
    if record["case"] in ACTIVE_JOB_CALLS:
        args, kwargs = ACTIVE_JOB_CALLS[record["case"]]
        args = [*args, Decimal("1.5")] if b"BigDecimal" in payload else args
        assert (job.class_name, job.args, job.kwargs) == ("AjJob", args, kwargs)
        assert job.id == fields.get("jid", fields["args"][0]["job_id"])
    else:
        assert (job.class_name, job.args, job.kwargs) == (fields["class"], fields["args"], {})
        assert job.id == fields.get("jid", job.id) != ""
    if record["writer"].startswith("resque"):
        assert job.enqueued_at is None
    else:
        assert abs(job.enqueued_at - RECORDED_AT) < timedelta(minutes=3)
    assert (job.payload, job.fields) == (payload, fields)


async def test_every_recorded_payload_is_fed_unchanged(ruby, client, queue):
    payloads = [record["payload"].encode() for record in RECORDED]
    ruby.enqueue(*payloads)
    async with feeding(client, queue):
        await until_counts(queue, waiting=len(payloads))
    assert [job.payload for job in await waiting_jobs(queue)] == payloads


@pytest.mark.parametrize("codec", ["msgpack", "json"])
async def test_values_reach_the_handler_unchanged(ruby, client, url, codec):
    args = [
        2**200,
        -(2**63) - 1,
        0.1,
        1.0,
        1e300,
        5e-324,
        -0.0,
        [],
        {},
        None,
        [[], {"": {}}],
        "å\0",
    ]
    await client.push("Import", *args, queue=SOURCE)
    async with Queue("imports", Job, url=url, codec=codec) as queue, feeding(client, queue):
        delivery = await queue.receive(timeout=15)
        assert repr(delivery.doc.args) == repr(args)
        assert delivery.doc.id == delivery.id


@pytest.mark.parametrize("moment", [1798883157, 1798883157.0, 1798883157000, 1798883157000.0])
def test_a_time_is_read_by_its_size(moment):
    job = Job.from_payload(json.dumps({"enqueued_at": moment}).encode())
    assert job.enqueued_at == datetime(2027, 1, 2, 9, 45, 57, tzinfo=UTC)


@pytest.mark.parametrize("moment", ["soon", [1], 1e300])
def test_a_bad_time_is_none(moment):
    assert Job.from_payload(json.dumps({"enqueued_at": moment}).encode()).enqueued_at is None


def test_an_applications_own_type_is_left_as_it_is():
    money = {"_aj_serialized": "MoneySerializer", "cents": 5}
    assert active_job([money]).args == [[money]]


def test_a_bad_active_job_argument_is_named():
    with pytest.raises(InvalidDocument, match="gid://app/Model/id"):
        _ = active_job({"_aj_globalid": "nonsense"}).args


def test_a_global_id_has_parts():
    user = GlobalID.of("shop", "Admin::User", "a b/c")
    assert str(user) == "gid://shop/Admin::User/a+b%2Fc"
    assert (user.app, user.model, user.id) == ("shop", "Admin::User", "a b/c")
    assert GlobalID("gid://shop/User/42?tenant=a").id == "42"
