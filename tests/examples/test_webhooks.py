import json
import time
from collections import defaultdict
from email.utils import formatdate

from aioredisq import Queue
from tests.examples.running import peer, run, running
from tests.support import eventually


async def test_order_retry_after_and_replay(url):
    first_answers = {
        "/busy": lambda: (429, "2"),
        "/dated": lambda: (503, formatdate(time.time() + 3, usegmt=True)),
        "/flaky": lambda: (500, ""),
        "/broken": lambda: (410, ""),
        "/fine": lambda: (200, ""),
    }
    calls = defaultdict(list)

    def respond(request):
        event = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        earlier = calls[request.path]
        status, pause = (200, "") if earlier else first_answers[request.path]()
        earlier.append((event["n"], request.headers["Webhook-Id"], time.monotonic()))
        request.send_response(status)
        request.send_header("Retry-After", pause)
        request.end_headers()

    def events_at(path):
        return [n for n, _, _ in calls[path]]

    with peer(respond) as base:
        worker = running(url, "webhooks", "work", expects_errors=True)
        async with Queue("webhooks", dict, url=url) as queue, worker:
            await run(url, "webhooks", "send", f"{base}/fine", '{"n": -1}')
            hooks = [
                {"endpoint": base + p, "event": {"n": n}} for n in range(3) for p in first_answers
            ]
            ids = await queue.push_many(hooks, key=lambda hook: hook["endpoint"])
            for id, hook in zip(ids, hooks, strict=True):
                if not hook["endpoint"].endswith("/broken"):
                    assert await queue.wait_for(id, timeout=30) == 200

            assert events_at("/fine") == [-1, 0, 1, 2]
            assert events_at("/busy") == events_at("/dated") == events_at("/flaky") == [0, 0, 1, 2]
            for path in ("/busy", "/dated"):
                (_, id, refused_at), (_, same_id, retried_at), *_ = calls[path]
                assert id == same_id
                assert retried_at - refused_at >= 1.9
                assert (await queue.status(id)).attempts == 1

            assert events_at("/broken") == [0]
            (line,) = await run(url, "webhooks", "held")
            error = "Fail: the endpoint answered 410"
            assert json.loads(line) == {"endpoint": f"{base}/broken", "error": error, "behind": 2}
            assert await run(url, "webhooks", "replay", f"{base}/broken") == ["1 replayed"]
            await eventually(lambda: events_at("/broken") == [0, 0, 1, 2])
