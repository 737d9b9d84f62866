"""A TCP proxy that breaks on request."""

import asyncio
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

from anyio.from_thread import start_blocking_portal

from aioredisq.testing.server import free_port
from tests.support.assembly import Assembly

_CHUNK = 256 * 1024
_LONGEST_MATCH = 4096


@dataclass
class _Trap:
    matching: bytes
    lets_command_through: bool
    sprung: threading.Event = field(default_factory=threading.Event)


class Proxy(Assembly):
    """A context manager that relays `url` to a server, from a thread of its own.

    A fault is in force by the time its method returns, from sync and async tests alike.
    """

    host = "127.0.0.1"

    def __init__(self, server):
        self._upstream = (self.host, server.port)
        self._links = set()
        self._listener = None
        self._traps = []
        self._latency = 0.0
        self._silences_new_links = False

    def _start(self, stack):
        self._portal = stack.enter_context(start_blocking_portal())
        self.port = free_port()
        self.heal()
        stack.callback(self.refuse)

    @property
    def url(self):
        return f"redis://{self.host}:{self.port}"

    @property
    def connections(self):
        """How many are open."""
        return len(self._links)

    def redirect(self, server):
        """Send new connections to another server, as a change of DNS would."""
        self._upstream = (self.host, server.port)

    def delay(self, seconds):
        """Add this much to each round trip, half in each direction."""
        self._latency = seconds / 2

    def drop_reply(self, matching=b""):
        """Pass on the next command that holds these bytes, and cut its connection at the reply.

        Returns a `threading.Event`, set at the cut. The proxy does not parse: whatever the server
        says next on that connection counts as the reply, be it NOSCRIPT or an earlier answer.
        """
        return self._set_trap(_Trap(matching, lets_command_through=True))

    def drop_command(self, matching=b""):
        """Like `drop_reply`, but cut before the server has the command."""
        return self._set_trap(_Trap(matching, lets_command_through=False))

    def silence(self, *, new_connections=True):
        """Hold back all traffic, closes included, until `heal`, as a broken network does."""
        self._portal.call(self._silence, new_connections)

    def cut(self):
        """Close every open connection. New ones work."""
        self._portal.call(self._cut)

    def refuse(self):
        """Close every open connection and refuse new ones, until `heal`."""
        self._portal.call(self._stop_listening)
        self.cut()

    def heal(self):
        """End every fault. What `silence` held back now arrives."""
        self._portal.call(self._heal)

    def _set_trap(self, trap):
        self._portal.call(self._traps.append, trap)
        return trap.sprung

    # The rest runs in the proxy's thread.

    def _take_trap(self, sent):
        trap = next((trap for trap in self._traps if trap.matching in sent), None)
        if trap:
            self._traps.remove(trap)
        return trap

    def _silence(self, new_connections):
        self._silences_new_links = new_connections
        for link in self._links:
            link.flowing.clear()

    async def _cut(self):
        tasks = [link.task for link in self._links]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _stop_listening(self):
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            _hang_up(self._listener)
            self._listener = None

    def _heal(self):
        self._latency = 0.0
        self._traps.clear()
        self._silences_new_links = False
        for link in self._links:
            link.flowing.set()
        if not self._listener:
            self._listener = socket.create_server((self.host, self.port), backlog=512)
            self._listener.setblocking(False)
            asyncio.get_running_loop().add_reader(self._listener, self._accept)

    def _accept(self):
        with suppress(BlockingIOError, ConnectionError):
            client, _ = self._listener.accept()
            self._links.add(_Link(self, client))


class _Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, proxy, client):
        self._proxy = proxy
        self._client, self._server = client, socket.socket()
        for end in (self._client, self._server):
            end.setblocking(False)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._recently_sent = b""
        self._trap = None
        self.flowing = asyncio.Event()
        if not proxy._silences_new_links:
            self.flowing.set()
        self._loop = asyncio.get_running_loop()
        self.task = self._loop.create_task(self._relay())
        self.task.add_done_callback(self._close)

    async def _relay(self):
        try:
            await self.flowing.wait()
            await self._loop.sock_connect(self._server, self._proxy._upstream)
            async with asyncio.TaskGroup() as group:
                for source, sink, inspect in [
                    (self._client, self._server, self._inspect_command),
                    (self._server, self._client, self._inspect_reply),
                ]:
                    in_transit = asyncio.Queue(maxsize=64)
                    group.create_task(self._read(source, in_transit, inspect))
                    group.create_task(self._write(sink, in_transit))
        except* OSError:
            pass  # Either end has gone, or a trap has sprung.

    async def _read(self, source, in_transit, inspect):
        while True:
            try:
                data = await self._loop.sock_recv(source, _CHUNK)
            except OSError:
                data = b""
            if data:
                inspect(data)
            await in_transit.put((time.monotonic() + self._proxy._latency, data))
            if not data:
                return

    async def _write(self, sink, in_transit):
        while True:
            due, data = await in_transit.get()
            await asyncio.sleep(due - time.monotonic())
            await self.flowing.wait()
            if not data:
                raise ConnectionResetError
            await self._loop.sock_sendall(sink, data)

    def _inspect_command(self, data):
        # A match may straddle two reads, so bytes sent since the last reply are searched too.
        self._recently_sent = self._recently_sent[-_LONGEST_MATCH:] + data
        self._trap = self._trap or self._proxy._take_trap(self._recently_sent)
        if self._trap and not self._trap.lets_command_through:
            self._spring()

    def _inspect_reply(self, data):
        self._recently_sent = b""
        if self._trap:
            self._spring()

    def _spring(self):
        self._trap.sprung.set()
        raise ConnectionAbortedError

    def _close(self, task):
        _hang_up(self._client)
        _hang_up(self._server)
        self._proxy._links.discard(self)


def _hang_up(sock):
    # A close alone does nothing while a forked child of the test holds a copy of the socket.
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
