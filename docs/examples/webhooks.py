"""A webhook sender. Each endpoint gets its events in order, and a broken one holds up no other.

python webhooks.py work
python webhooks.py send https://example.com/hook '{"order": 1}'
python webhooks.py held
python webhooks.py replay https://example.com/hook
"""

import asyncio
import json
import signal
import sys
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx
import msgspec

from aioredisq import Fail, Queue, Rate, current_delivery

LONGEST_PAUSE = 3600


class Webhook(msgspec.Struct):
    endpoint: str
    event: dict[str, Any]


webhooks = Queue("webhooks", Webhook, result=int, retries=10, timeout=30, key_rate=Rate(50, per=1))


async def deliver(http: httpx.AsyncClient, hook: Webhook) -> int | None:
    delivery = current_delivery()
    # The id is the same in every attempt, so the receiver can drop repeats.
    response = await http.post(hook.endpoint, json=hook.event, headers={"Webhook-Id": delivery.id})
    if response.status_code in (429, 503) and (pause := retry_after(response)) is not None:
        await delivery.throttle(pause)  # only this endpoint pauses, and no attempt is spent
        return None
    if response.is_client_error and response.status_code not in (408, 429):
        raise Fail(f"the endpoint answered {response.status_code}")  # holds it until a replay
    return response.raise_for_status().status_code


def retry_after(response: httpx.Response) -> float | None:
    """The header has either seconds or a date."""
    value = response.headers.get("Retry-After", "")
    with suppress(ValueError, TypeError):
        if value.isdecimal():
            seconds = float(value)
        else:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        return min(max(seconds, 1), LONGEST_PAUSE)
    return None


async def work() -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, webhooks.stop)
    async with httpx.AsyncClient(timeout=10) as http:
        await webhooks.consume(partial(deliver, http), concurrency=100)


async def send(endpoint: str, event: str) -> None:
    print(await webhooks.push(Webhook(endpoint, json.loads(event)), key=endpoint))


async def held() -> None:
    async for endpoint in webhooks.held_keys():
        waiting = (await webhooks.counts(key=endpoint)).waiting
        async for failed in webhooks.list("failed", key=endpoint):
            print(json.dumps({"endpoint": endpoint, "error": str(failed.error), "behind": waiting}))


async def replay(endpoint: str) -> None:
    print(await webhooks.replay(key=endpoint), "replayed")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["work"]:
            asyncio.run(work())
        case ["send", endpoint, event]:
            asyncio.run(send(endpoint, event))
        case ["held"]:
            asyncio.run(held())
        case ["replay", endpoint]:
            asyncio.run(replay(endpoint))
        case _:
            sys.exit(__doc__)
