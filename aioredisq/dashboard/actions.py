"""Replaying, cancelling, deleting, pausing and resuming."""

import re
from dataclasses import dataclass
from typing import Self

from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from aioredisq import Queue
from aioredisq.dashboard.rendering import link
from aioredisq.dashboard.views import MAX_LISTED_BODY
from aioredisq.dashboard.visit import Visit

_ON_A_DOCUMENT = ("replay", "cancel", "delete")
_ON_A_QUEUE_OR_KEY = ("replay-all", "pause", "resume")
_OUR_OWN_PAGE = re.compile(r"\./[a-z-]*(\?[\w%&=+.~-]*)?", re.ASCII)


@dataclass(frozen=True, slots=True)
class Action:
    verb: str
    queue: Queue
    id: str
    key: str | None
    back: str
    """The page to show afterwards."""

    @classmethod
    async def of(cls, visit: Visit) -> Self:
        if visit.read_only:
            raise HTTPException(403, "this dashboard is read-only")
        verb, back = visit.query.get("do", ""), visit.query.get("back", "")
        if verb not in _ON_A_DOCUMENT + _ON_A_QUEUE_OR_KEY:
            raise HTTPException(400, f"there is no action called {verb!r}")
        id = visit.name("id") if verb in _ON_A_DOCUMENT else ""
        back = back if _OUR_OWN_PAGE.fullmatch(back) else link("")
        return cls(verb, await visit.queue(), id, visit.optional_name("key"), back)

    async def perform(self) -> int:
        """Returns how many things changed."""
        match self.verb:
            case "replay":
                return await self.queue.replay(self.id)
            case "cancel":
                return await self.queue.cancel(self.id)
            case "delete":
                return await self.queue.delete(self.id)
            case "replay-all":
                return await self.queue.replay(key=self.key)
            case "pause":
                await self.queue.pause(key=self.key)
            case _:
                await self.queue.resume(key=self.key)
        return 1


async def confirm(visit: Visit) -> Response:
    """Names the target on a page that holds still, since the rows of a live list move."""
    action = await Action.of(visit)
    queue = action.queue
    status = await queue.status(action.id, max_body=MAX_LISTED_BODY) if action.id else None
    counts = await queue.counts(key=action.key)
    return visit.page("confirm.html", queue=queue.name, action=action, status=status, counts=counts)


async def act(visit: Visit) -> Response:
    action = await Action.of(visit)
    count, back = int(await action.perform()), action.back
    if action.verb == "delete" and back.startswith("./document?"):
        back = link("documents", queue=action.queue.name)
    separator = "&" if "?" in back else "?"
    return RedirectResponse(f"{back}{separator}did={action.verb}&count={count}", 303)
