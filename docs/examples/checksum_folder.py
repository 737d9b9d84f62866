"""Checksum a folder's files in six worker processes. One is killed midway, and no file is lost.

    python checksum_folder.py [FOLDER]

It uses the Redis at $REDIS_URL, or starts one of its own.
"""

import argparse
import asyncio
import hashlib
import logging
import multiprocessing
import os
import signal
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from rich.progress import track

from aioredisq import DocumentFailed, Fail, Queue
from aioredisq.testing import RedisServer

WORKERS = 6

# Paths travel as bytes, because a file's name need not be valid text.
queue = Queue("checksums", bytes, result=str)


def sha256(path: bytes) -> str:
    with Path(os.fsdecode(path)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(path: bytes) -> str:
    """The handler. A plain function runs in a thread, and what it returns is the result."""
    try:
        return sha256(path)
    except OSError as error:
        raise Fail(error) from error  # any other exception would be retried


def work() -> None:
    logging.disable()  # only because a worker's log would scribble over the progress bar
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, lambda *_: queue.stop())
    asyncio.run(queue.consume(checksum, concurrency=4))


async def checksum_all(paths: list[bytes], victim: multiprocessing.Process) -> dict[bytes, str]:
    checksums = {}

    async def ask(path: bytes) -> None:
        try:
            checksums[path] = await queue.push_and_wait(path)
        except DocumentFailed as failure:
            print(f"Skipped: {failure.error.message}")

    async with queue:
        answers = asyncio.as_completed([ask(path) for path in paths])
        for count, answer in enumerate(track(answers, "Checksumming", total=len(paths))):
            if count == len(paths) // 2:
                victim.kill()
                print(f"Killed worker {victim.pid}. The others take over its files.")
            await answer
    return checksums


def files_in(folder: Path) -> Iterator[bytes]:
    """Files and links to files. Not pipes, devices, broken links, or what a linked folder holds."""
    for parent, _, names in os.walk(folder, onerror=lambda error: print(f"Skipped: {error}")):
        paths = (os.fsencode(Path(parent, name).absolute()) for name in names)
        yield from filter(os.path.isfile, paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, default=sysconfig.get_path("stdlib"))
    folder = parser.parse_args().folder
    if not (paths := list(files_in(folder))):
        parser.error(f"found no files in {str(folder)!r}")

    with ExitStack() as cleanup:
        if not os.environ.get("REDIS_URL"):
            os.environ["REDIS_URL"] = cleanup.enter_context(RedisServer()).url
        workers = [multiprocessing.Process(target=work) for _ in range(WORKERS)]
        for worker in workers:
            worker.start()
            cleanup.callback(worker.join)
            cleanup.callback(worker.terminate)
        checksums = asyncio.run(checksum_all(paths, victim=workers[0]))

    if wrong := [path for path, digest in checksums.items() if digest != sha256(path)]:
        sys.exit(f"These differ from a direct computation: {wrong}")
    print(f"Checksummed {len(checksums):,} of {len(paths):,} files; a direct computation agrees.")


if __name__ == "__main__":
    main()
