"""Running the examples as their docstrings say, and local HTTP servers for them to talk to."""

import signal
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from aioredisq.testing.server import free_port
from tests.support import eventually
from tests.support.processes import Program

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
_AS_MAIN = f"""
import runpy, sys
sys.path.append({str(EXAMPLES)!r})
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


async def run(url, module, *arguments):
    """What a command prints."""
    with Program(_AS_MAIN, url, module, *arguments) as program:
        assert (await program.exited(), program.errors) == (0, "")
        return program.lines


@asynccontextmanager
async def running(url, module, *arguments, expects_errors=False):
    """A command that must end at SIGTERM."""
    with Program(_AS_MAIN, url, module, *arguments) as program:
        try:
            yield program
        finally:
            program.signal(signal.SIGTERM)
            code = await program.exited()
        assert code in (0, -signal.SIGTERM)
        assert expects_errors or "Traceback" not in program.errors


@asynccontextmanager
async def web_server(url, module, *arguments):
    """A client of a server, once it answers. `{port}` in an argument is filled in."""
    port = free_port()
    async with (
        running(url, module, *(it.format(port=port) for it in arguments)) as program,
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False) as http,
    ):

        async def answers():
            assert program.is_running
            with suppress(httpx.ConnectError):
                return await http.get("/")

        await eventually(answers, timeout=60)
        yield http


@contextmanager
def peer(respond):
    """The URL of a server that passes each request's handler to `respond`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                respond(self)

        do_POST = do_GET  # noqa: N815

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
