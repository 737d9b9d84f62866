"""Ruby's side of Redis, written out by hand so that the tests do not trust the code under test."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager

from aioredisq.interop import Resque, Sidekiq

SOURCE = "python"


class SidekiqSide:
    client = Sidekiq
    prefix = ""

    def __init__(self, redis):
        self.redis = redis

    def payload(self, *args, queue=SOURCE):
        job = {"class": "Import", "args": args, "queue": queue, "jid": secrets.token_hex(12)}
        return json.dumps(job).encode()

    def enqueue(self, *payloads):
        self.redis.lpush(f"queue:{SOURCE}", *payloads)

    def schedule(self, jobs):
        self.redis.zadd("schedule", {payload: due for due, payload in jobs})

    def queued(self, queue=SOURCE):
        """Oldest first."""
        return self.redis.lrange(f"queue:{queue}", 0, -1)[::-1]

    def scheduled(self):
        found = self.redis.zrange("schedule", 0, -1, withscores=True)
        return [(due, payload) for payload, due in found]


class ResqueSide(SidekiqSide):
    client = Resque
    prefix = "resque:"

    def payload(self, *args, queue=SOURCE):
        return json.dumps({"class": "Import", "args": args, "queue": queue}).encode()

    def enqueue(self, *payloads):
        self.redis.rpush(f"resque:queue:{SOURCE}", *payloads)

    def schedule(self, jobs):
        seconds = {}
        for due, payload in jobs:
            seconds.setdefault(int(due), []).append(payload)
        with self.redis.pipeline() as pipeline:
            for second, payloads in seconds.items():
                pipeline.rpush(f"resque:delayed:{second}", *payloads)
            pipeline.zadd("resque:delayed_queue_schedule", {second: second for second in seconds})
            pipeline.execute()

    def queued(self, queue=SOURCE):
        return self.redis.lrange(f"resque:queue:{queue}", 0, -1)

    def scheduled(self):
        return [
            (int(second), payload)
            for second in self.redis.zrange("resque:delayed_queue_schedule", 0, -1)
            for payload in self.redis.lrange(b"resque:delayed:" + second, 0, -1)
        ]


def args_of(payloads):
    return [json.loads(payload)["args"] for payload in payloads]


def first_argument(job):
    return str(job.args[0])


@asynccontextmanager
async def feeding(client, queue, source=SOURCE, **options):
    task = asyncio.create_task(client.feed(queue, source=source, **options))
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()


async def waiting_jobs(queue):
    return [status.doc async for status in queue.list("waiting")]
