"""What each process writes down. Times are `time.monotonic()`, which all processes share."""

import os
from typing import Literal

import msgspec


class Event(msgspec.Struct, array_like=True, gc=False, tag=True):
    pass


class Pushed(Event):
    """Documents that a push stored, or left in doubt. Refused ones are not written down."""

    ids: list[str]
    serials: list[int]
    is_certain: bool


class Started(Event):
    run: int
    serial: int
    key: str | None
    at: float


class Ended(Event):
    run: int
    how: Literal["ok", "retry", "fail", "interrupted"]
    at: float


class Complained(Event):
    """An unexpected exception that was logged."""

    text: str


_encode = msgspec.json.Encoder().encode
_decode_lines = msgspec.json.Decoder(Pushed | Started | Ended | Complained).decode_lines


class Journal:
    """Unbuffered, so that a kill loses nothing."""

    def __init__(self, path):
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, event):
        os.write(self._file, _encode(event) + b"\n")


def read_journal(path):
    whole_lines, _, _ = path.read_bytes().rpartition(b"\n")
    return _decode_lines(whole_lines)
