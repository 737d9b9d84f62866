import json
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.examples.running import peer, web_server

UVICORN = ("uvicorn", "imports_service:app", "--port={port}")


@pytest.fixture
def gate(monkeypatch):
    """Each file has two contacts named after it. A slow one stops after the first, at this gate."""
    gate = threading.Event()

    def respond(request):
        name = request.path.strip("/").removesuffix(".jsonl")
        request.send_response(404 if name == "missing" else 200)
        request.end_headers()
        for email in ("a@example.com", "b@example.com"):
            request.wfile.write(json.dumps({"email": email, "name": name}).encode() + b"\n")
            if name == "slow":
                gate.wait(60)

    with peer(respond) as files:
        monkeypatch.setenv("FILES_URL", files)
        yield gate
        gate.set()


async def start(http, account, name):
    response = await http.post("/imports", json={"account": account, "file": f"{name}.jsonl"})
    assert response.status_code == 202
    return response.json()["id"]


async def follow(http, id, on_first_line=None):
    """The last event of the stream."""
    async with http.stream("GET", f"/imports/{id}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        async for line in response.aiter_lines():
            if line.startswith("data:"):
                report = json.loads(line.removeprefix("data:"))
                if on_first_line and (report["state"], report["lines_read"]) == ("processing", 1):
                    await on_first_line()
    return report


async def test_order_progress_and_cancel(url, gate, database):
    async with web_server(url, *UVICORN) as http:
        assert (await http.get("/health")).status_code == 200
        bad = await http.post("/imports", json={"account": "acme", "file": "../secret"})
        assert bad.status_code == 422
        assert (await http.get("/imports/unknown/events")).status_code == 404

        doomed, behind = await start(http, "initech", "slow"), await start(http, "initech", "next")
        cancelled = await follow(http, doomed, lambda: http.delete(f"/imports/{doomed}"))
        assert cancelled["state"] == "cancelled"
        assert (await follow(http, behind))["summary"] == {"contacts": 2}
        assert (await http.delete(f"/imports/{behind}")).status_code == 409

        first, second = await start(http, "acme", "slow"), await start(http, "acme", "last")

        async def while_the_first_runs():
            assert (await follow(http, await start(http, "globex", "other")))["state"] == "done"
            assert (await http.get(f"/imports/{second}")).json()["state"] == "waiting"
            gate.set()

        assert (await follow(http, first, while_the_first_runs))["state"] == "done"
        assert (await follow(http, second))["state"] == "done"

        failed, blocked = await start(http, "hooli", "missing"), await start(http, "hooli", "fine")
        assert (await follow(http, failed))["error"] == "there is no file missing.jsonl"
        assert (await http.get(f"/imports/{blocked}")).json()["blocked_by"] == failed
        assert (await http.delete(f"/imports/{failed}")).status_code == 204
        assert (await follow(http, blocked))["state"] == "done"

    with closing(sqlite3.connect(database)) as db:
        names = set(db.execute("SELECT account, name FROM contact"))
    assert names == {("acme", "last"), ("globex", "other"), ("initech", "next"), ("hooli", "fine")}
