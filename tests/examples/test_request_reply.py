import sqlite3
from contextlib import closing

from aioredisq import Queue
from tests.examples.running import run, running


async def test_batched_answers_and_deadlines(url, database):
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("CREATE TABLE price (product, cents)")
        db.executemany("INSERT INTO price VALUES (?, ?)", [(f"p{n}", 3 * n) for n in range(200)])

    assert await run(url, "request_reply", "ask", 0.2, "p1") == ["p1: no answer in time"]

    async with running(url, "request_reply", "work"):
        lines = await run(url, "request_reply", "ask", 30, *(f"p{n}" for n in range(201)))
    answers, sizes = zip(*(line.split(", in a batch of ") for line in lines), strict=True)
    assert answers == (*(f"p{n}: {3 * n} cents" for n in range(200)), "p200: not for sale")
    assert 1 < max(map(int, sizes)) <= 64

    async with Queue("quotes", dict, url=url) as queue:
        counts = await queue.counts()
    assert (counts.done, counts.cancelled, counts.failed, counts.waiting) == (201, 1, 0, 0)
