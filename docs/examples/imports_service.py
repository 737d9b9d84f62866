"""Imports of contacts: in order for each account, with live progress, and cancellable.

    FILES_URL=https://files.example.com uvicorn imports_service:app

Every process serves requests and runs imports, and any of them can answer for any import.
"""

import os
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field, ValidationError

from aioredisq import (
    Fail,
    PushUncertain,
    Queue,
    RedisUnavailable,
    State,
    Status,
    UnknownDocument,
    current_delivery,
    to_thread,
)


class Import(BaseModel):
    account: str = Field(min_length=1, max_length=100)
    file: str = Field(pattern=r"^[\w-]+\.jsonl$")


class Contact(BaseModel):
    email: str
    name: str


class Summary(BaseModel):
    contacts: int


class Report(BaseModel):
    """What clients see of an import. Tracebacks stay on our side."""

    id: str
    state: State
    lines_read: int
    summary: Summary | None
    error: str | None
    blocked_by: str | None

    @classmethod
    def of(cls, status: Status[Import, Summary]) -> "Report":
        return cls(
            id=status.id,
            state=status.state,
            lines_read=status.progress or 0,
            summary=status.result,
            error=status.error.message if status.error else None,
            blocked_by=status.blocked_by,
        )


imports = Queue("imports", Import, result=Summary)


async def run_import(files: httpx.AsyncClient, job: Import) -> Summary:
    contacts: list[Contact] = []
    async with files.stream("GET", job.file) as response:
        if response.status_code == 404:
            raise Fail(f"there is no file {job.file}")
        response.raise_for_status()  # any other error is retried, and the account waits
        async for line in response.aiter_lines():
            try:
                contacts.append(Contact.model_validate_json(line))
            except ValidationError:
                raise Fail(f"line {len(contacts) + 1} is not a contact") from None
            current_delivery().progress(len(contacts))  # cheap: only the latest value is sent
    await to_thread(save, job.account, contacts)  # holds the account until the thread returns
    return Summary(contacts=len(contacts))


def save(account: str, contacts: list[Contact]) -> None:
    """Safe to repeat, since a document may be delivered again."""
    with closing(sqlite3.connect(os.environ.get("DATABASE", "contacts.db"))) as db, db:
        db.execute(
            "CREATE TABLE IF NOT EXISTS contact (account, email, name, UNIQUE (account, email))"
        )
        rows = [(account, contact.email, contact.name) for contact in contacts]
        db.executemany("REPLACE INTO contact VALUES (?, ?, ?)", rows)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with (
        httpx.AsyncClient(base_url=os.environ["FILES_URL"], timeout=60) as files,
        imports,
        imports.consuming(partial(run_import, files), concurrency=20),
    ):
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/imports", status_code=202)
async def start(job: Import) -> dict[str, str]:
    return {"id": await imports.push(job, key=job.account)}


@app.get("/imports/{id}")
async def report(id: str) -> Report:
    return Report.of(await imports.status(id))


@app.get("/imports/{id}/events", response_class=EventSourceResponse)
async def events(known: Annotated[Report, Depends(report)]) -> AsyncIterator[Report]:
    """The dependency answers 404 while that is still possible: before the stream starts."""
    async for status in imports.watch(known.id):
        yield Report.of(status)


@app.delete("/imports/{id}", status_code=204)
async def cancel(known: Annotated[Report, Depends(report)]) -> None:
    """This interrupts a running import, and unblocks the account behind a failed one."""
    if not await imports.cancel(known.id):
        raise HTTPException(409, "the import has already ended")


@app.get("/health")
async def health() -> Response:
    return Response(status_code=200 if await imports.health() else 503)


@app.exception_handler(UnknownDocument)
async def not_found(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": "no such import"}, 404)


@app.exception_handler(RedisUnavailable)
@app.exception_handler(PushUncertain)
async def unavailable(request: Request, error: Exception) -> Response:
    return JSONResponse({"detail": "try again shortly"}, 503, {"Retry-After": "5"})
