"""The same document in each type that `Plan.document` names."""

from typing import Any

import msgspec
import pydantic


class Subscriptable:
    """Lets the driver read every type as it reads a dict."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


class Struct(msgspec.Struct, Subscriptable):
    n: int
    account: str
    body: str


class Model(pydantic.BaseModel, Subscriptable):
    n: int
    account: str
    body: str


TYPES = {"dict": dict, "struct": Struct, "pydantic": Model}
