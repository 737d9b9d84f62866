"""A real, disposable Redis or Valkey server."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeAlias

Option: TypeAlias = str | int | bool | Path | list[str]

_HOST = "127.0.0.1"
# Below the ports that the system hands to outgoing connections, so none of those takes ours
# during a restart. That also holds for a Cluster node's bus port, which is 10,000 higher.
_PORTS = range(12_000, 22_000)
_PORT_ATTEMPTS = 20
_PATIENCE = 30.0
_READY = re.compile(r"ready to accept connections|sentinel id is", re.IGNORECASE)
# Nothing is ever written to the watchdog: `read` returns when this process ends, however it ends.
_WATCHDOG = 'read _; kill -s KILL -- "-$1"; rm -rf -- "$2"'


class RedisServer:
    """A `redis-server` or `valkey-server` on a free loopback port, with a private directory.

        with RedisServer(appendonly=True) as server:
            queue = Queue("imports", Import, url=server.url)

    Options are those of redis.conf, with underscores for hyphens. A string is written as it is,
    and a list repeats the option. The program is `$AIOREDISQ_SERVER`, or else found on PATH.
    A running server does not outlive this process, even if this process is killed.
    """

    port: int
    """Chosen by the first `start`, and kept from then on."""
    directory: Path
    """Holds the server's data and log, from the first `start` until `close`."""

    def __init__(self, **options: Option) -> None:
        self.options = options
        self._process: subprocess.Popen[bytes] | None = None
        self._is_placed = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def url(self) -> str:
        return f"redis://{_HOST}:{self.port}"

    @property
    def pid(self) -> int | None:
        """The server's process id, or None while it is not running."""
        if self._process is None or self._process.poll() is not None:
            return None
        return self._process.pid

    @property
    def log(self) -> str:
        """What the server has logged since it last started."""
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self) -> None:
        """Return once the server accepts commands. A later start reuses the port and data."""
        if self.pid is not None:
            return
        program = _find_program()
        if self._is_placed:
            self._launch(program)
            return
        self.directory = Path(tempfile.mkdtemp(prefix="aioredisq-"))
        self._is_placed = True
        try:
            self._launch_on_free_port(program)
        except BaseException:
            self.close()
            raise

    def stop(self) -> None:
        """Shut the server down cleanly, keeping whatever it is configured to persist."""
        if self._process is not None:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_PATIENCE)
        self.kill()

    def kill(self) -> None:
        """End the server at once, as a crash would."""
        if self._process is None:
            return
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)  # with any child that is saving
        self._watchdog.kill()
        self._watchdog.communicate()
        self._process.wait()
        self._process = None

    def restart(self, **options: Option) -> None:
        """Stop the server if it runs, and start it on the same port and data with added options."""
        self.stop()
        self.options |= options
        self.start()

    def close(self) -> None:
        """End the server and delete its data."""
        self.kill()
        if self._is_placed:
            self._is_placed = False
            shutil.rmtree(self.directory)

    def _launch_on_free_port(self, program: str) -> None:
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            self.port = free_port()
            try:
                self._launch(program)
                break
            except RuntimeError as error:
                # Another process may take the port between our look and the server's bind.
                if not attempts_left or "in use" not in str(error):
                    raise

    def _launch(self, program: str) -> None:
        self.kill()
        # Each has its own session, so that Ctrl-C reaches the program and not its Redis.
        with (self.directory / "server.log").open("wb") as log:
            self._process = subprocess.Popen(
                [program, *self._arguments()],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "sh", str(self._process.pid), self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # The log, unlike a PING, cannot be answered by a stranger who won the port.
        deadline = time.monotonic() + _PATIENCE
        while not _READY.search(self.log):
            if self.pid is None or time.monotonic() > deadline:
                self.kill()
                last_lines = "\n".join(self.log.strip().splitlines()[-5:])
                raise RuntimeError(f"{program} did not start:\n{last_lines}")
            time.sleep(0.005)

    def _settings(self) -> dict[str, Option]:
        return {"bind": _HOST, "port": self.port, "save": "", **self.options}

    def _arguments(self) -> list[str]:
        config = self.directory / "server.conf"
        config.write_text(
            "".join(
                f"{name.replace('_', '-')} {_config_value(value)}\n"
                for name, values in self._settings().items()
                for value in (values if isinstance(values, list) else [values])
            )
        )
        return [str(config)]


def free_port() -> int:
    """A loopback port that nothing is using at this moment."""
    # SystemRandom, since parallel test workers often seed `random` alike.
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((_HOST, port))
            return port
    raise RuntimeError(f"found no free port on {_HOST} from {_PORTS[0]} to {_PORTS[-1]}")


def _config_value(value: str | int | bool | Path) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Path):
        return "'{}'".format(str(value.absolute()).replace("'", r"\'"))
    return str(value) or '""'


def _find_program() -> str:
    if chosen := os.environ.get("AIOREDISQ_SERVER"):
        program = shutil.which(chosen)
        problem = f"AIOREDISQ_SERVER is {chosen!r}, which is not a program that can be run"
    else:
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        problem = (
            "no redis-server or valkey-server on PATH: install one with `apt install redis-server`,"
            " `brew install redis` or `conda install -c conda-forge redis-server`"
        )
    if program is None:
        raise FileNotFoundError(problem)
    return str(Path(program).absolute())
