"""Who gets in, and what they may do."""

import pytest
from fastapi import HTTPException
from starlette.responses import RedirectResponse

from aioredisq.dashboard import Dashboard
from tests.dashboard.support import SAME_ORIGIN, fail
from tests.support import Server

VIEWS = ["", "documents", "document", "held-keys", "paused-keys", "consumers", "schedules"]
PATHS = [*VIEWS, "download", "search", "confirm", "static/live.js", "nowhere"]


def test_authorisation_must_be_chosen():
    with pytest.raises(TypeError, match="authorize"):
        Dashboard()
    for choice in None, True:
        with pytest.raises(TypeError, match="allow_anyone"):
            Dashboard(authorize=choice)


def is_staff(request):
    return request.headers.get("x-user") == "staff"


async def is_staff_async(request):
    return is_staff(request) or None


class IsStaff:
    async def __call__(self, request):
        return is_staff(request)


@pytest.mark.parametrize("authorize", [is_staff, is_staff_async, IsStaff()])
async def test_authorize_guards_every_path(authorize, make_visitor, queue):
    await queue.push(0, id="a")
    visitor = make_visitor(authorize=authorize)
    for path in PATHS:
        assert (await visitor.open(path, queue="payments", id="a")).code == 403
    assert (await visitor.post(queue="payments", do="pause")).code == 403
    assert not (await queue.counts()).paused

    visitor.client.headers["x-user"] = "staff"
    for path in [*VIEWS, "static/live.js"]:
        assert (await visitor.open(path, queue="payments", id="a")).code == 200


async def test_authorize_may_answer_for_itself(make_visitor):
    def challenge(request):
        raise HTTPException(401, headers={"WWW-Authenticate": "Basic"})

    response = (await make_visitor(authorize=challenge).open()).response
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Basic")
    visitor = make_visitor(authorize=lambda request: RedirectResponse("/login"))
    assert (await visitor.open()).response.url.path == "/login"


async def test_a_merely_truthy_verdict_admits_nobody(make_visitor):
    with pytest.raises(TypeError, match="must return a bool or a Response, not str"):
        await make_visitor(authorize=lambda request: "denied").open()


@pytest.mark.parametrize(
    ("headers", "is_accepted"),
    [
        (SAME_ORIGIN, True),
        (SAME_ORIGIN | {"Origin": "https://the-proxys-name.test"}, True),
        ({"Origin": "http://app.test"}, True),
        ({"Origin": "https://app.test"}, True),
        ({}, False),
        ({"Sec-Fetch-Site": "cross-site"}, False),
        ({"Sec-Fetch-Site": "same-site", "Origin": "http://app.test"}, False),
        ({"Origin": "null"}, False),
        ({"Origin": "http://app.test:81"}, False),
        ({"Origin": "http://app.test.other.test"}, False),
    ],
)
async def test_actions_must_come_from_our_own_pages(headers, is_accepted, visitor, queue):
    await queue.push(0)
    page = await visitor.post(headers, queue="payments", do="pause")
    assert page.code == (200 if is_accepted else 403)
    assert (await queue.counts()).paused == is_accepted


async def test_a_get_changes_nothing(visitor, queue):
    await queue.push(0, id="a")
    assert (await visitor.open("act", queue="payments", do="delete", id="a")).code == 405
    assert (await visitor.open("confirm", queue="payments", do="delete", id="a")).code == 200
    assert (await queue.counts()).waiting == 1


async def test_read_only_offers_no_action_and_refuses_each(make_visitor, queue):
    await fail(queue, id="a", key="acme")
    await queue.pause(key="acme")
    visitor, before = make_visitor(read_only=True), await queue.counts(key="acme")
    target = {"queue": "payments", "id": "a", "key": "acme"}

    for view in VIEWS:
        page = await visitor.open(view, **target)
        assert "Read-only" in page.text
        assert not page.html.select("form[method=post], a[href^='./confirm']")
    for verb in ["replay", "replay-all", "cancel", "delete", "pause", "resume"]:
        assert (await visitor.post(do=verb, **target)).code == 403
    assert await queue.counts(key="acme") == before


async def test_every_answer_has_a_strict_policy_and_is_not_shared(visitor, queue):
    await queue.push(0, id="a")
    for path in PATHS:
        headers = (await visitor.open(path, queue="payments", id="a")).response.headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["cache-control"] == ("private, no-cache" if "." in path else "no-store")


async def test_a_refused_password_is_explained_but_not_shown(make_visitor, caplog):
    with Server(requirepass="right-secret") as server:
        visitor = make_visitor(url=server.url.replace("//", "//:wrong-secret@"))
        page = await visitor.open()
    assert page.code == 503
    assert "password" in page.text
    assert "secret" not in page.response.text + caplog.text
