import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from aioredisq import Queue

DEMO = Path(__file__).parent.parent / "docs" / "examples" / "checksum_folder.py"


def run_demo(folder, url=""):
    return subprocess.run(
        [sys.executable, DEMO, folder],
        env=os.environ | {"REDIS_URL": url},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


async def test_every_file_is_checksummed_although_a_worker_is_killed(tmp_path, url):
    names = ["plain", "with space", "line\nbreak", "[red]markup", "naïve", "-dash", "deep/er/file"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"not-utf8-\xff"))
    contents = {name: os.fsencode(name) * 1000 for name in names} | {"empty": b""}
    (tmp_path / "deep/er").mkdir(parents=True)
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    for name, target in {"link": "plain", "broken": "gone", "cycle": "cycle", "up": "."}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "locked").touch(mode=0)
    is_locked = not os.access(tmp_path / "locked", os.R_OK)  # root reads anything
    readable = [*contents.values(), contents["plain"], *([] if is_locked else [b""])]

    demo = run_demo(tmp_path, url)

    assert (demo.returncode, demo.stderr) == (0, "")
    assert "Killed worker" in demo.stdout
    assert ("Permission denied" in demo.stdout) == is_locked
    assert f"Checksummed {len(readable)} of {len(contents) + 2} files" in demo.stdout
    async with Queue("checksums", bytes, result=str, url=url) as queue:
        results = [status.result async for status in queue.list("done")]
    assert sorted(results) == sorted(sha256(content).hexdigest() for content in readable)


def test_it_starts_a_server_of_its_own(tmp_path):
    (tmp_path / "only").write_text("one file")
    demo = run_demo(tmp_path)
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "Checksummed 1 of 1 files" in demo.stdout


def test_a_missing_folder_is_named(tmp_path):
    demo = run_demo(tmp_path / "missing")
    assert demo.returncode == 2
    assert f"found no files in '{tmp_path / 'missing'}'" in demo.stderr
