"""What the buttons do."""

import pytest

from aioredisq import UnknownDocument
from tests.dashboard.support import fail


async def test_replay_touches_one_document_and_returns_to_the_list(visitor, queue):
    first, second = await fail(queue), await fail(queue)
    listing = await visitor.open("documents", queue="payments")
    button = listing.html.select_one("tbody button")

    page = await listing.use(button)
    assert page.texts("#notice") == ["Replayed 1 document."]
    assert page.first_column == [second]
    assert (await queue.status(first)).state == "waiting"
    assert "Nothing changed" in (await listing.use(button)).texts("#notice")[0]


async def test_cancel_asks_first(visitor, queue):
    id = await queue.push(0)
    question = await (await visitor.open("document", queue="payments", id=id)).press("Cancel")
    assert id in question.text
    assert (await question.press("Go back")).texts(".heading .pill") == ["Waiting"]
    assert (await question.press("Cancel document")).texts(".heading .pill") == ["Cancelled"]


async def test_delete_asks_first_and_leaves_the_documents_page(visitor, queue):
    doomed, spared = await queue.push(0), await queue.push(1)
    question = await (await visitor.open("document", queue="payments", id=doomed)).press("Delete")
    assert (await queue.counts()).waiting == 2

    page = await question.press("Delete document")
    assert (page.texts("#notice"), page.first_column) == (["Deleted 1 document."], [spared])
    with pytest.raises(UnknownDocument):
        await queue.status(doomed)


@pytest.mark.parametrize(("query", "count"), [({}, 3), ({"key": "acme"}, 2)])
async def test_replay_all_keeps_to_the_key_in_view(query, count, visitor, queue):
    for key in ["acme", "acme", "globex"]:
        await fail(queue, key=key, hold=False)
    question = await (await visitor.open("documents", queue="payments", **query)).press(
        "Replay all"
    )
    assert question.texts("h1") == [f"Replay {count} failed documents?"]

    page = await question.press("Replay all")
    assert page.texts("#notice") == [f"Replayed {count} documents."]
    assert (await queue.counts()).failed == 3 - count


async def test_replaying_from_held_keys_frees_the_key(visitor, queue):
    await fail(queue, key="acme")
    page = await (await visitor.open("held-keys", queue="payments")).press("Replay")
    assert "No held keys" in page.text


async def test_pausing_a_queue_and_a_key_are_separate(visitor, queue):
    async def paused():
        return (await queue.counts()).paused, await queue.paused_keys()

    await queue.push(0, key="acme")
    page = await (await visitor.open("documents", queue="payments", key="acme")).press("Pause key")
    assert await paused() == (False, ["acme"])
    page = await page.press("Pause queue")
    assert await paused() == (True, ["acme"])
    await page.press("Resume queue")
    assert await paused() == (False, ["acme"])
    await (await visitor.open("paused-keys", queue="payments")).press("Resume key")
    assert await paused() == (False, [])


@pytest.mark.parametrize(
    "query",
    [{"do": "replay"}, {"do": "replay", "id": ""}, {"do": "replay-all", "key": ""}, {"do": "x"}],
)
async def test_a_missing_name_never_means_everything(query, visitor, queue):
    await fail(queue)
    assert (await visitor.post(queue="payments", **query)).code == 400
    assert (await queue.counts()).failed == 1


@pytest.mark.parametrize(
    "back", ["https://other.test/", "//other.test", "./../..", "javascript:1", "./\r\nX: 1"]
)
async def test_the_way_back_stays_in_the_dashboard(back, visitor, queue):
    await queue.push(0)
    question = await visitor.open("confirm", queue="payments", do="pause", back=back)
    assert question.html.select_one("main a")["href"] == "./"
    answer = await visitor.post(queue="payments", do="pause", back=back)
    assert answer.response.history[0].headers["location"] == "./?did=pause&count=1"
