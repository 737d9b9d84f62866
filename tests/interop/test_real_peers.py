"""Sidekiq, ActiveJob and node-resque themselves, on the other side of Redis."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cache
from pathlib import Path

import pytest

from aioredisq.interop import GlobalID
from tests.interop.support import ResqueSide, args_of, feeding, waiting_jobs
from tests.support import eventually
from tests.support.queues import until_counts

PEERS = Path(__file__).with_name("peers")
NODE_MODULES = Path(__file__).parents[2] / ".nox" / "peers" / "node_modules"
RUBY = ["ruby", "-r", PEERS / "app.rb", "-e"]
SIDEKIQ = ["sidekiq", "-C", PEERS / "sidekiq.yml", "-r", PEERS / "app.rb"]
NODE = ["node", PEERS / "resque.js"]


def require(is_present, advice):
    if not is_present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(advice)


@cache
def has_ruby():
    probe = ["ruby", "-e", 'gem "sidekiq"; gem "activejob"']
    return shutil.which("sidekiq") and subprocess.call(probe, stderr=subprocess.DEVNULL) == 0


@pytest.fixture
def needs_ruby():
    require(has_ruby(), "needs Sidekiq and ActiveJob: apt install ruby-sidekiq ruby-activejob")


@pytest.fixture
def needs_node():
    is_present = shutil.which("node") and (NODE_MODULES / "node-resque").exists()
    require(is_present, "needs node-resque, which `nox -s tests` installs if it finds npm")


def environment(url):
    return os.environ | {"REDIS_URL": url, "NODE_PATH": str(NODE_MODULES), "LC_ALL": "C.UTF-8"}


def run(url, *command):
    return subprocess.check_output(command, env=environment(url), timeout=60)


@contextmanager
def running(url, log, *command):
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=environment(url), stdout=output)
    try:
        yield
    except BaseException as error:
        error.add_note(log.read_text())
        raise
    finally:
        process.kill()
        process.wait()


@pytest.mark.usefixtures("needs_ruby")
async def test_sidekiq_runs_our_jobs(sidekiq, redis, url, tmp_path):
    moment = datetime(2024, 1, 2, 4, 4, 5, 678901, timezone(timedelta(hours=1)))
    deepest = json.loads("[" * 90 + "]" * 90)
    plain = await sidekiq.push("HardWorker", "två <&>", 2**70, 1.0, 1e22, None, [], {"k": {}})
    bulk = await sidekiq.push_many("HardWorker", [[1], [deepest]])
    active = await sidekiq.push_active_job(
        "ReportJob",
        GlobalID.of("shop", "User", "a b/42"),
        moment,
        date(2024, 2, 29),
        timedelta(days=1, seconds=1.5),
        {"k": 1},
        kwargs={"force": True},
    )
    later = await sidekiq.push("HardWorker", "later", delay=0.2)
    with running(url, tmp_path / "log", *SIDEKIQ):
        await eventually(lambda: redis.llen("performed") == 5, timeout=60)
    times = ["2024-01-02T03:04:05.678901Z", "2024-02-29", "2024-01-03T03:04:07.178901Z"]
    assert [json.loads(it) for it in redis.lrange("performed", 0, -1)] == [
        [plain, '["två <&>", 1180591620717411303424, 1.0, 1.0e+22, nil, [], {"k"=>{}}]'],
        [bulk[0], "[1]"],
        [bulk[1], str([deepest])],
        [active, ["User", "a b/42", *times, '{"k"=>1}', True]],
        [later, '["later"]'],
    ]


@pytest.mark.usefixtures("needs_ruby")
async def test_sidekiqs_api_shows_our_jobs(sidekiq, url):
    at, started = datetime(2100, 1, 1, 0, 0, 0, 250_000, UTC), time.time()
    await sidekiq.push_active_job("ReportJob", 1, queue="mail")
    jid = await sidekiq.push("HardWorker", at=at)
    script = """
        queue, later = Sidekiq::Queue.all.first, Sidekiq::ScheduledSet.new.first
        puts JSON.generate([queue.latency, queue.name, queue.first.display_class,
                            queue.first.display_args, later.jid, later.at.to_f])
    """
    latency, *shown = json.loads(run(url, *RUBY, script))
    assert 0 < latency < time.time() - started
    assert shown == ["mail", "ReportJob", [1], jid, at.timestamp()]


@pytest.mark.usefixtures("needs_ruby")
async def test_we_take_sidekiqs_jobs(sidekiq, queue, redis, url):
    script = """
        python = HardWorker.set(queue: "python")
        time = Time.utc(2024, 1, 2, 3, 4, 5)
        puts python.perform_async("acme", 2**70, 1.0, [], {}, nil)
        puts ReportJob.set(queue: "python")
          .perform_later(User.new(42), time, :sym, 90.seconds, {a: 1}, force: true).provider_job_id
        puts python.perform_in(0.5, "later")
        HardWorker.perform_in(0.1, "not ours")
    """
    jids = run(url, *RUBY, script).decode().split()
    async with feeding(sidekiq, queue):
        await until_counts(queue, waiting=3)
    jobs = await waiting_jobs(queue)
    moment, user = datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), GlobalID("gid://shop/User/42")
    assert [job.id for job in jobs] == jids
    assert [(job.class_name, job.args, job.kwargs) for job in jobs] == [
        ("HardWorker", ["acme", 2**70, 1.0, [], {}, None], {}),
        ("ReportJob", [user, moment, "sym", timedelta(seconds=90), {"a": 1}], {"force": True}),
        ("HardWorker", ["later"], {}),
    ]
    assert all(datetime.now(UTC) - job.enqueued_at < timedelta(minutes=2) for job in jobs)
    assert args_of(redis.zrange("schedule", 0, -1)) == [["not ours"]]


@pytest.mark.usefixtures("needs_node")
async def test_node_resque_runs_our_jobs(resque, redis, url, tmp_path):
    await resque.push("Import", "later", delay=0.5)
    await resque.push("Import", "två", {"k": [None]})
    await resque.push_many("Import", [[1], [1]])
    log = tmp_path / "log"
    with running(url, log, *NODE, "work"):
        await eventually(lambda: log.read_bytes().count(b"\n") == 4, timeout=60)
    performed = [json.loads(line) for line in log.read_bytes().splitlines()]
    assert performed == [["två", {"k": [None]}], [1], [1], ["later"]]
    assert redis.keys("resque:timestamps:*") == []


@pytest.mark.usefixtures("needs_node")
async def test_we_take_node_resques_jobs(resque, queue, redis, url):
    run(url, *NODE, "enqueue")
    async with feeding(resque, queue):
        await until_counts(queue, waiting=3)
    first = ["acme", {"path": "å.csv"}]
    assert [job.args for job in await waiting_jobs(queue)] == [first, first, ["later"]]
    assert args_of(payload for _, payload in ResqueSide(redis).scheduled()) == [["not ours"]]
    assert len(redis.keys("resque:timestamps:*")) == 1
