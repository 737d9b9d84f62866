"""Who may use the dashboard, and what a browser may do with its pages."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Send

Verdict: TypeAlias = bool | Response | None
Authorize: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, our own forms would send `Origin: null`
    "X-Content-Type-Options": "nosniff",
}


async def allow_anyone(request: Request) -> bool:
    """The `authorize` for a dashboard that something in front of it already protects."""
    return True


async def refusal_of(request: Request, authorize: Authorize) -> Response | None:
    """The answer to a request that may not go ahead."""
    if request.method not in ("GET", "HEAD") and not _is_from_our_own_page(request):
        return PlainTextResponse("Actions are accepted only from the dashboard's own pages.", 403)
    try:
        verdict = await _ask(authorize, request)
    except HTTPException as error:
        return PlainTextResponse(str(error.detail), error.status_code, error.headers)
    match verdict:
        case True:
            return None
        case False | None:
            return PlainTextResponse("You are not authorised to use this dashboard.", 403)
        case Response():
            return verdict
    # Taking any truthy value for a yes would admit an error message, or an anonymous user object.
    raise TypeError(f"authorize must return a bool or a Response, not {type(verdict).__name__}")


def with_security_headers(send: Send) -> Send:
    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": list(message["headers"])}  # a response may be reused
            headers = MutableHeaders(scope=message)
            headers.update(_HEADERS)
            headers["Cache-Control"] = "private, no-cache" if "etag" in headers else "no-store"
        await send(message)

    return send_with_headers


async def _ask(authorize: Authorize, request: Request) -> object:
    if inspect.iscoroutinefunction(authorize):
        return await authorize(request)
    verdict = await run_in_threadpool(authorize, request)
    return await verdict if inspect.isawaitable(verdict) else verdict


def _is_from_our_own_page(request: Request) -> bool:
    """No page can forge either header. Browsers send the first only to HTTPS and loopback."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    host = request.headers.get("host")
    return request.headers.get("origin") in (f"http://{host}", f"https://{host}")
