"""Request and reply. Callers ask for one price each, and workers answer many with one query.

    DATABASE=prices.db python request_reply.py work
    python request_reply.py ask 0.5 apple pear      # a deadline in seconds, then products

The database has a table `price (product, cents)`.
"""

import asyncio
import json
import os
import signal
import sqlite3
import sys
from contextlib import closing

import msgspec

from aioredisq import Delivery, DocumentCancelled, DocumentFailed, Queue, QueueFull


class Question(msgspec.Struct):
    product: str


class Quote(msgspec.Struct):
    cents: int | None
    """None for a product that we do not sell. That is an answer, and failures are kept."""
    batch_size: int


# A late answer is useless, so retry at once, refuse a long backlog, and forget answers soon.
quotes = Queue("quotes", Question, result=Quote, retries=1, backoff=0, max_waiting=10_000, keep=60)


def answer(batch: list[Delivery[Question, Quote]]) -> list[Quote]:
    """A plain function runs in a thread, so it may block."""
    products = [delivery.doc.product for delivery in batch]
    query = "SELECT product, cents FROM price WHERE product IN (SELECT value FROM json_each(?))"
    with closing(sqlite3.connect(os.environ["DATABASE"])) as db:
        prices = dict(db.execute(query, [json.dumps(products)]))
    return [Quote(prices.get(product), len(batch)) for product in products]


async def price_of(product: str, deadline: float) -> str:
    # `cancel` withdraws the question when we stop waiting. `expires` does so if we crash first.
    try:
        quote = await quotes.push_and_wait(
            Question(product), timeout=deadline, cancel=True, expires=deadline
        )
    except (TimeoutError, DocumentCancelled, QueueFull):
        return "no answer in time"
    except DocumentFailed as failed:
        return f"failed with {failed.error}"
    price = "not for sale" if quote.cents is None else f"{quote.cents} cents"
    return f"{price}, in a batch of {quote.batch_size}"


async def work() -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, quotes.stop)
    await quotes.consume_batches(answer, max_size=64, max_wait=0.005, concurrency=4)


async def ask(deadline: float, products: list[str]) -> None:
    prices = await asyncio.gather(*(price_of(product, deadline) for product in products))
    for product, price in zip(products, prices, strict=True):
        print(f"{product}: {price}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["work"]:
            asyncio.run(work())
        case ["ask", deadline, *products]:
            asyncio.run(ask(float(deadline), products))
        case _:
            sys.exit(__doc__)
