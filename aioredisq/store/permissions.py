"""Whether a user's ACL lets it work with queues."""

from aioredisq.connection.link import Link
from aioredisq.connection.scripts import BoundScript
from aioredisq.store.keys import queue_keys, registry_key
from aioredisq.store.scripts import load_script


async def denied_commands(link: Link, prefix: str) -> list[str]:
    """The commands that this link may not run on the keys and channels under `prefix`."""
    key = queue_keys(prefix, "any")["META"]
    script, args = BoundScript(load_script("permissions"), []), (key, key, registry_key(prefix))
    return sorted({name.decode() for name in await script.run(link, args)})
