"""A visitor who reads pages and presses their buttons, and documents for them to find."""

import httpx
from bs4 import BeautifulSoup
from fastapi import FastAPI

MOUNT = "/admin/our queues"
MARKUP = "</pre></title>\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
SAME_ORIGIN = {"Sec-Fetch-Site": "same-origin"}


def mounted(dashboard):
    app = FastAPI()
    app.mount(MOUNT, dashboard)
    return app


def text_of(element):
    return " ".join(element.get_text().split())


async def fail(queue, doc=None, error="it broke", hold=None, **keywords):
    id = await queue.push(doc, **keywords)
    delivery = await queue.receive(timeout=15)
    assert delivery.id == id
    await delivery.fail(error, hold=hold)
    return id


async def finish(queue, result=None, **keywords):
    id = await queue.push("to finish", **keywords)
    await (await queue.receive(timeout=15)).ack(result)
    return id


class Visitor:
    def __init__(self, dashboard):
        self.dashboard = dashboard
        self.client = httpx.AsyncClient(
            transport=httpx.ASGITransport(mounted(dashboard)),
            base_url=f"http://app.test{MOUNT}/",
            follow_redirects=True,
        )

    async def open(self, view="", **query):
        return Page(self.client, await self.client.get(view, params=query))

    async def post(self, headers=SAME_ORIGIN, **query):
        return Page(self.client, await self.client.post("act", params=query, headers=headers))


class Page:
    def __init__(self, client, response):
        self._client = client
        self.response = response
        self.code = response.status_code
        self.html = BeautifulSoup(response.text, "html.parser") if self._is_html else None
        self.text = text_of(self.html) if self.html else response.text

    @property
    def _is_html(self):
        return self.response.headers.get("content-type", "").startswith("text/html")

    def texts(self, selector):
        return [text_of(element) for element in self.html.select(selector)]

    @property
    def rows(self):
        return [[text_of(cell) for cell in row("td")] for row in self.html.select("tbody tr")]

    @property
    def first_column(self):
        return self.texts("tbody td:first-child > a")

    async def press(self, label):
        """Follow the first link, or submit the first form, whose label starts so."""
        for element in self.html.select("main a, main button"):
            if text_of(element).startswith(label):
                return await self.use(element)
        raise AssertionError(f"nothing is labelled {label!r} in: {self.text}")

    async def use(self, element):
        if element.name == "a":
            response = await self._client.get(self.response.url.join(element["href"]))
        else:
            target = self.response.url.join(element.find_parent("form")["action"])
            response = await self._client.post(target, headers=SAME_ORIGIN)
        return Page(self._client, response)

    async def search(self, text):
        form = self.html.select_one("form[role=search]")
        fields = {field["name"]: field.get("value") for field in form("input")} | {"q": text}
        response = await self._client.get(self.response.url.join(form["action"]), params=fields)
        return Page(self._client, response)
