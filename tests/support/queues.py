"""Reading and emptying a queue."""

from tests.support.waiting import eventually


async def drain(queue):
    """Acknowledge whatever can start now, one at a time, and return the documents in order."""
    docs = []
    while delivery := await queue.receive(0):
        docs.append(delivery.doc)
        await delivery.ack()
    return docs


async def state_of(queue, id):
    return (await queue.status(id)).state


async def until_counts(queue, **expected):
    """Wait until the queue has these counts."""
    seen = {}

    async def matches():
        counts = await queue.counts()
        seen.update({state: getattr(counts, state) for state in expected})
        return seen == expected

    try:
        await eventually(matches, timeout=30)
    except AssertionError:
        raise AssertionError(f"the queue has {seen}, not {expected}") from None
