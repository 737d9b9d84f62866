"""A web dashboard: mount `Dashboard` in an ASGI application, or `serve` it by itself."""

try:
    from aioredisq.dashboard.access import allow_anyone
    from aioredisq.dashboard.app import Dashboard
    from aioredisq.dashboard.server import serve
except ModuleNotFoundError as error:
    message = "the dashboard needs the `dashboard` extra of aioredisq"
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["Dashboard", "allow_anyone", "serve"]
