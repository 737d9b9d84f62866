"""Python programs in processes of their own, to be killed, frozen and listened to."""

import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.support.waiting import eventually

_ROOT = Path(__file__).parents[2]


class Program:
    """A context manager that runs `source` with `REDIS_URL` set, and kills it on the way out.

    Its output goes to files, so it never blocks on a pipe and can be read at any time.
    """

    def __init__(self, source, url, *args, python_options=()):
        self._command = [sys.executable, "-u", *python_options, "-c", textwrap.dedent(source)]
        self._command += map(str, args)
        self._url = url

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="aioredisq-program-")
        self._stdout, self._stderr = (Path(self._directory.name, name) for name in ("out", "err"))
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=_ROOT,
                env=os.environ | {"REDIS_URL": self._url},
            )
        return self

    def __exit__(self, kind, error, traceback):
        self.kill()
        if error:
            error.add_note(f"The program printed {self.lines[-20:]}, and on stderr:\n{self.errors}")
        self._directory.cleanup()

    @property
    def pid(self):
        return self._process.pid

    @property
    def is_running(self):
        return self._process.poll() is None

    @property
    def lines(self):
        """The whole lines that it has printed so far."""
        return self._stdout.read_text().split("\n")[:-1]

    @property
    def errors(self):
        return self._stderr.read_text()

    async def printed(self, line, *, timeout=30):
        await eventually(lambda: not self.is_running or line in self.lines, timeout=timeout)
        assert line in self.lines, f"the program ended without printing {line!r}"

    async def exited(self, *, timeout=30):
        """Its exit code."""
        await eventually(lambda: not self.is_running, timeout=timeout)
        return self._process.returncode

    def signal(self, number):
        self._process.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self):
        self._process.kill()
        self._process.wait()
