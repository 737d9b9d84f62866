"""ActiveJob's description of a job, and its encoding of arguments."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Self
from urllib.parse import quote_plus, unquote_plus

from aioredisq.interop.arguments import Arguments, refuse

# Sidekiq 8 writes the second, and only the first is known to every version.
SIDEKIQ_WRAPPER = "ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper"
RESQUE_WRAPPER = "ActiveJob::QueueAdapters::ResqueAdapter::JobWrapper"
WRAPPERS = (SIDEKIQ_WRAPPER, "Sidekiq::ActiveJob::Wrapper", RESQUE_WRAPPER)

_GLOBAL_ID, _SERIALIZED, _KEYWORDS = "_aj_globalid", "_aj_serialized", "_aj_ruby2_keywords"
_HASH_MARKERS = {_KEYWORDS, "_aj_symbol_keys", "_aj_hash_with_indifferent_access"}
_RESERVED = {_GLOBAL_ID, _SERIALIZED, *_HASH_MARKERS}


def _serializer(kind: str) -> str:
    return f"ActiveJob::Serializers::{kind}Serializer"


_READERS: dict[str, Callable[[Any], Any]] = {
    _serializer("BigDecimal"): Decimal,
    _serializer("Date"): date.fromisoformat,
    _serializer("DateTime"): datetime.fromisoformat,
    _serializer("Duration"): lambda seconds: timedelta(seconds=seconds),
    _serializer("Module"): str,
    _serializer("Symbol"): str,
    _serializer("Time"): datetime.fromisoformat,
    _serializer("TimeWithZone"): datetime.fromisoformat,
}


@dataclass(frozen=True, slots=True)
class GlobalID:
    """Names a Rails model, as in `GlobalID("gid://shop/User/42")`. Its `str` is that URI."""

    uri: str

    def __post_init__(self) -> None:
        if not (str(self.uri).startswith("gid://") and len(self._parts) == 3 and all(self._parts)):
            raise ValueError(f"a GlobalID looks like gid://app/Model/id, not {self.uri!r:.100}")

    @classmethod
    def of(cls, app: str, model: str, id: object) -> Self:
        return cls(f"gid://{app}/{model}/{quote_plus(str(id))}")

    def __str__(self) -> str:
        return self.uri

    @property
    def app(self) -> str:
        return self._parts[0]

    @property
    def model(self) -> str:
        return self._parts[1]

    @property
    def id(self) -> str:
        return unquote_plus(self._parts[2])

    @property
    def _parts(self) -> list[str]:
        return self.uri.removeprefix("gid://").partition("?")[0].split("/", 2)


def describe(
    job_class: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    queue: str,
    due: float | None,
) -> dict[str, Any]:
    """The wrapper's one argument. With no locale or time zone, the application's own apply."""
    arguments = _ActiveJobArguments().convert(args, "args")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a mapping, not {kwargs!r:.100}")
    if kwargs:
        keywords = _ActiveJobArguments().convert_pairs(kwargs.items(), "kwargs", 1)
        arguments.append({**keywords, _KEYWORDS: list(keywords)})
    return {
        "job_class": job_class,
        "job_id": str(uuid.uuid4()),
        "provider_job_id": None,
        "queue_name": queue,
        "priority": None,
        "arguments": arguments,
        "executions": 0,
        "exception_executions": {},
        "locale": None,
        "timezone": None,
        "enqueued_at": datetime.now(UTC).isoformat(),
        "scheduled_at": None if due is None else datetime.fromtimestamp(due, UTC).isoformat(),
    }


class _ActiveJobArguments(Arguments):
    def convert_pairs(
        self, pairs: Iterable[tuple[Any, Any]], path: str, depth: int
    ) -> dict[str, Any]:
        converted = super().convert_pairs(pairs, path, depth)
        for key in _RESERVED.intersection(converted):
            refuse(path, f"has the key {key!r}, which ActiveJob reserves")
        return converted

    def convert_other(self, value: Any, path: str) -> Any:
        match value:
            case GlobalID():
                return {_GLOBAL_ID: value.uri}
            case datetime():
                if value.utcoffset() is None:
                    refuse(path, "is a datetime with no time zone")
                # Ruby's reader has no place for the seconds in a zone's historical offset.
                has_seconds = len(value.strftime("%z")) > len("+0000")
                return _serialized(
                    "Time", (value.astimezone(UTC) if has_seconds else value).isoformat()
                )
            case date():
                return _serialized("Date", value.isoformat())
            case timedelta():
                seconds = (
                    value.total_seconds() if value.microseconds else int(value.total_seconds())
                )
                parts = [[_serialized("Symbol", "seconds"), seconds]]
                return {**_serialized("Duration", seconds), "parts": parts}
            case Decimal() if value.is_finite():
                return _serialized("BigDecimal", str(value))
            case _:
                return super().convert_other(value, path)


def _serialized(kind: str, value: Any) -> dict[str, Any]:
    return {_SERIALIZED: _serializer(kind), "value": value}


def read_arguments(arguments: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the keyword arguments."""
    args = [_read(argument) for argument in arguments]
    has_keywords = arguments and isinstance(arguments[-1], dict) and _KEYWORDS in arguments[-1]
    return (args[:-1], args[-1]) if has_keywords else (args, {})


def _read(value: Any) -> Any:
    if isinstance(value, list):
        return [_read(item) for item in value]
    if not isinstance(value, dict):
        return value
    if _GLOBAL_ID in value:
        return GlobalID(value[_GLOBAL_ID])
    if _SERIALIZED in value:
        reader = _READERS.get(value[_SERIALIZED])
        return reader(value["value"]) if reader else value
    return {key: _read(item) for key, item in value.items() if key not in _HASH_MARKERS}
