"""The dashboard as a program of its own."""

import ipaddress
import logging
import socket
from collections.abc import Iterable
from contextlib import suppress

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware

from aioredisq.dashboard.access import allow_anyone
from aioredisq.dashboard.app import Dashboard

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_SHUTDOWN_GRACE = 5

logger = logging.getLogger("uvicorn.error")  # the server's own log, which it sends to stderr


def serve(
    url: str | None = None,
    prefix: str = "aioredisq",
    host: str = "127.0.0.1",
    port: int = 8000,
    read_only: bool = False,
    allowed_hosts: Iterable[str] = (),
) -> None:
    """Serve the dashboard until SIGINT or SIGTERM. There is no login: whoever can reach the port
    can use it.

    A request's Host must be loopback, `host`, or one of `allowed_hosts`. Otherwise any web page
    could reach it, by pointing a name of its own at this address.

    Raises:
        OSError: The address is not free, or not this machine's.
    """
    dashboard = Dashboard(authorize=allow_anyone, url=url, prefix=prefix, read_only=read_only)
    extra = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    names = [*_LOOPBACK_NAMES, *map(_as_in_host_header, [host, *extra])]
    app = TrustedHostMiddleware(dashboard, names, www_redirect=False)
    config = uvicorn.Config(
        app, access_log=False, ws="none", timeout_graceful_shutdown=_SHUTDOWN_GRACE
    )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        address, port = listener.getsockname()[:2]
        logger.info("The dashboard is at http://%s:%d/", _as_in_host_header(host), port)
        if not ipaddress.ip_address(address).is_loopback:
            logger.warning("It has no login: anyone who can reach this port can use it")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _as_in_host_header(name: str) -> str:
    with suppress(ValueError):
        return f"[{ipaddress.IPv6Address(name)}]"
    if not name or "*" in name.removeprefix("*.") or "/" in name or ":" in name.rpartition("]")[2]:
        raise ValueError(f"{name!r} is not a host name like ops.example.com or *.example.com")
    return name
