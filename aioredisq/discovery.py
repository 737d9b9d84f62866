"""Finding the queues on a server."""

from aioredisq.connection.address import Address, Client
from aioredisq.connection.endpoint import Endpoint
from aioredisq.store.keys import check_prefix
from aioredisq.store.registry import Registry

_PATIENCE = 4.0


async def list_queues(
    *, url: str | None = None, redis: Client | None = None, prefix: str = "aioredisq"
) -> list[str]:
    """The names of the queues that have ever been pushed to or consumed from, sorted."""
    endpoint = Endpoint.acquire(Address(url, redis))
    try:
        return await Registry(endpoint, check_prefix(prefix), _PATIENCE).names()
    finally:
        endpoint.release()
        await endpoint.wait_closed_if_unused()
