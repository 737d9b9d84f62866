"""An application in which everything that has a metric can happen."""

import time
from pathlib import Path

from aioredisq import Queue

orders = Queue("orders", str, retries=1, backoff=0, lease=2)
mail = Queue("mail", str)
news = Queue("news", str, discard_after=0.001)


async def handle(doc):
    if doc == "fail":
        raise LookupError(doc)
    if doc == "block" and not Path("blocked").exists():
        Path("blocked").touch()
        while not Path("go").exists():
            time.sleep(0.01)
    if doc == "send":
        await mail.push_and_wait("receipt")


async def send(doc):
    return doc
