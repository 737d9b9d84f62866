"""Pydantic models as documents and results. Pydantic is imported only for a type that uses it."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args, get_origin

import msgspec

_MASK = "**********"  # what pydantic writes in place of a secret


def uses_pydantic(type: Any, _seen: tuple[Any, ...] = ()) -> bool:
    """Whether a type is pydantic's, or is a union, container or alias of one that is."""
    if "pydantic" not in sys.modules or any(type is other for other in _seen):
        return False
    if _is_pydantic(type) or type.__class__.__module__.partition(".")[0] == "pydantic":
        return True
    parts = (*get_args(type), get_origin(type), getattr(type, "__value__", None))
    return any(uses_pydantic(part, (*_seen, type)) for part in parts if part is not None)


class ModelCodec:
    """Always writes JSON, the one form that pydantic both writes and validates, and by field
    name, since aliases need not agree in the two directions."""

    def __init__(self, type: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(type)
        except PydanticUserError as error:
            raise TypeError(f"{type!r} mixes pydantic's types with ones it cannot read") from error
        # Another producer may write aliases, and ignoring them would let defaults take their place.
        fields = list(_fields_in(self._adapter.core_schema))
        aliases = {alias for name, aliases in fields for alias in aliases if alias != name}
        self._by_alias = aliases.isdisjoint(name for name, _ in fields)

    def to_json(self, value: Any) -> bytes:
        # A value of the wrong type is not worth a warning: reading it back says what is wrong.
        return self._adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)

    def from_json(self, body: bytes | memoryview) -> Any:
        return self._adapter.validate_json(bytes(body), by_alias=self._by_alias, by_name=True)

    def from_msgpack(self, body: bytes | memoryview) -> Any:
        """For what a producer with another type wrote."""
        return self.from_builtins(msgspec.msgpack.decode(body))

    def from_builtins(self, value: Any) -> Any:
        return self._adapter.validate_python(
            value, strict=False, by_alias=self._by_alias, by_name=True
        )

    def check(self, value: Any, body: bytes) -> None:
        """Raises unless a reader gets `value` back, as far as that can be told."""
        read = self.from_json(body)
        if _is_pydantic(type(value)) and _is_pydantic(type(read)):
            kind = type(read)
            generic = getattr(kind, "__pydantic_generic_metadata__", {}).get("origin")
            if not isinstance(value, generic or kind):
                raise ValueError(
                    f"this {type(value).__name__} would be read as {kind.__name__}; "
                    "a union of such models needs a discriminator field"
                )
        if _MASK.encode() in body:
            fields = self._adapter.dump_python(read, warnings=False)
            msgspec.to_builtins(fields, enc_hook=_refuse_masked_secret)


def encode_nested(value: Any) -> Any:
    """msgspec's `enc_hook`, for a model in a Struct, a dataclass or an untyped value."""
    if not _is_pydantic(type(value)):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    codec = _codec_of(type(value))  # type: ignore[arg-type]
    codec.check(value, body := codec.to_json(value))
    return msgspec.json.decode(body)


def decode_nested(type: Any, value: Any) -> Any:
    """msgspec's `dec_hook`. It refuses for itself a value that is not of the type."""
    return _codec_of(type).from_builtins(value) if _is_pydantic(type) else value


_codec_of = cache(ModelCodec)


def _is_pydantic(type: Any) -> bool:
    return hasattr(type, "__get_pydantic_core_schema__") or hasattr(type, "__pydantic_validator__")


def _fields_in(schema: Any, name: Any = None) -> Iterator[tuple[str, list[Any]]]:
    """Each field's name in a core schema, and the keys that its aliases start with."""
    if isinstance(schema, dict):
        if str(schema.get("type")).endswith("-field"):
            alias = schema.get("validation_alias", [])
            paths = [alias] if isinstance(alias, str) else alias
            keys = [path[0] if isinstance(path, list) else path for path in paths]
            yield schema.get("name", name), keys
        for key, part in schema.items():
            yield from _fields_in(part, key)
    elif isinstance(schema, list | tuple):
        for part in schema:
            yield from _fields_in(part)


def _refuse_masked_secret(value: Any) -> str:
    if hasattr(value, "get_secret_value") and value.get_secret_value() in (_MASK, _MASK.encode()):
        raise ValueError(
            "a secret field would be stored as asterisks: leave the secret out of Redis, or "
            "reveal it with a field_serializer"
        )
    return ""
