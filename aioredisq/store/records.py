"""Reading what the scripts store. `lua/include/documents.lua` writes these layouts."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from aioredisq.codec import Codec
from aioredisq.documents import Failure, State, Status
from aioredisq.durations import millis_to_moment
from aioredisq.errors import InvalidDocument
from aioredisq.names import TOKEN_SIZE

STAMP_SIZE = TOKEN_SIZE + 13

_STATES = (None, State.SCHEDULED, State.WAITING, State.DONE, State.FAILED, State.CANCELLED)
_BLOCKED, _HOLDING, _WAS_SCHEDULED, _WAS_WAITING = 32, 128, 2048, 4096
_BODY_OUTSIDE = 1 | 16384  # attached or uploaded
_KEY_OFFSET = 40
_unpack_for_claim = struct.Struct(">3xBxH31xH").unpack_from
_unpack_sizes = struct.Struct(">HHH").unpack_from
_decode_failure = msgspec.json.Decoder(Failure).decode


def read_claim(record: bytes) -> tuple[int, int, str | None, int, int]:
    """Crashes, attempts, the key, and where the label and the body start: the fields that every
    claim needs, at the least cost."""
    crashes, attempts, key_size = _unpack_for_claim(record)
    if key_size:
        at = _KEY_OFFSET + key_size
        key = record[_KEY_OFFSET:at].decode()
        at += record[at] + 3
    else:
        key, at = None, _KEY_OFFSET + 3
    return crashes, attempts, key, at, at + (record[at - 2] << 8 | record[at - 1])


def claimed_at(stamp: bytes) -> int:
    return int.from_bytes(stamp[-6:])


def batch_number(stamp: bytes) -> int:
    return int.from_bytes(stamp[TOKEN_SIZE:-6])


def first_due_at(record: bytes) -> int:
    return int.from_bytes(record[20:26])


def ready_at(record: bytes) -> int:
    return int.from_bytes(record[26:32])


def read_notice(message: bytes) -> Iterator[tuple[str, "Snapshot | None"]]:
    """The documents in a message to a waiter, by id. A deleted one is None."""
    end = 0
    while end < len(message):
        id_size, record_size, result_size = _unpack_sizes(message, end)
        record_at = end + 6 + id_size
        result_at = record_at + record_size
        id, end = message[end + 6 : record_at].decode(), result_at + result_size
        record, result = message[record_at:result_at], message[result_at:end]
        yield id, Snapshot(id, record, b"", result) if record else None


class Snapshot:
    """A stored document at one moment, still encoded."""

    __slots__ = ("_attached", "_blocker", "_error", "_progress", "_stamp", "id", "record", "state")

    def __init__(
        self,
        id: str,
        record: bytes,
        stamp: bytes = b"",
        attached: bytes = b"",
        error: bytes = b"",
        progress: bytes = b"",
        blocker: bytes = b"",
    ) -> None:
        self.id = id
        self.record = record
        self.state: State = State.PROCESSING if stamp else _STATES[record[0]]  # type: ignore[assignment]
        self._stamp = stamp
        self._attached = attached
        self._error = error
        self._progress = progress
        self._blocker = blocker

    @property
    def seq(self) -> int:
        """Rises with each push, so it tells one push of an id from another."""
        return int.from_bytes(self.record[7:14])

    @property
    def lacks_body(self) -> bool:
        return self._has(_BODY_OUTSIDE) and not self._attached

    @property
    def error(self) -> Failure | None:
        return _decode_failure(self._error) if self._error else None

    def has_been(self, state: State) -> bool:
        match state:
            case State.SCHEDULED:
                return self._has(_WAS_SCHEDULED)
            case State.WAITING:
                return self._has(_WAS_WAITING)
            case State.PROCESSING:
                return bool(self._started)
            case _:
                return self.state is state

    def decode(self, codec: Codec[Any]) -> Any:
        """The result if it is done, or else the document."""
        label, body = self._label_and_body()
        return codec.decode(label, body) if body else None

    def to_status(self, documents: Codec[Any], results: Codec[Any]) -> Status[Any, Any]:
        record, state = self.record, self.state
        _, attempts, key, _, body_at = read_claim(record)
        is_attached = self._has(_BODY_OUTSIDE)
        is_done, since, value = state is State.DONE, ready_at(record), None
        with suppress(InvalidDocument):
            value = self.decode(results if is_done else documents)
        is_timed = state is State.SCHEDULED and not self._has(_BLOCKED)
        return Status(
            id=self.id,
            key=key,
            state=state,
            doc=None if is_done else value,
            body=None if is_done or self.lacks_body else self._label_and_body()[1],
            size=int.from_bytes(record[body_at + 1 : body_at + 5])
            if is_attached
            else len(record) - body_at,
            attempts=attempts + bool(self._stamp),
            priority=int.from_bytes(record[4:5], signed=True),
            error=self.error,
            result=value if is_done else None,
            progress=msgspec.msgpack.decode(self._progress) if self._progress else None,
            blocked_by=self._blocker.decode() or None,
            holds_key=self._has(_HOLDING),
            consumer=self._stamp[:TOKEN_SIZE].decode() or None,
            pushed_at=millis_to_moment(int.from_bytes(record[14:20])),
            due_at=millis_to_moment(since) if is_timed else None,
            started_at=millis_to_moment(self._started) if self._started else None,
            finished_at=millis_to_moment(since) if state.is_final else None,
        )

    @property
    def _started(self) -> int:
        return claimed_at(self._stamp) if self._stamp else int.from_bytes(self.record[32:38])

    def _has(self, flag: int) -> bool:
        return bool((self.record[1] << 8 | self.record[2]) & flag)

    def _label_and_body(self) -> tuple[int, bytes]:
        _, _, _, label_at, body_at = read_claim(self.record)
        body = self._attached if self._has(_BODY_OUTSIDE) else self.record[body_at:]
        return self.record[label_at] if label_at < body_at else 0, body
