"""Assembles the scripts in `lua/`. A line `--#include name` pulls in `lua/include/name.lua`."""

import re
from collections import Counter
from functools import cache
from importlib.resources import files

from aioredisq.connection.scripts import Script
from aioredisq.store.keys import KEY_NAMES

_LUA = files(__package__) / "lua"
_INCLUDE = re.compile(r"^--#include (\w+)$", re.MULTILINE)
_LITERAL = r"(?:-?\d+|'[^',]*')"
_CONSTANTS = re.compile(
    rf"^local ([A-Z_]+(?:, [A-Z_]+)*) = ({_LITERAL}(?:, {_LITERAL})*)$", re.MULTILINE
)
_COMMENT = re.compile(r"(?:^| +)--.*", re.MULTILINE)
_FUNCTION = re.compile(r"^local function (\w+)\(.*?^end$", re.MULTILINE | re.DOTALL)
_TOKEN = re.compile(r"'[^']*'|\b[A-Z_]+\b")
_WORD = re.compile(r"(?<![.:'])\b\w+")


def _expand(source: str, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _expand((_LUA / "include" / f"{match[1]}.lua").read_text("utf-8"), included)

    return _INCLUDE.sub(include, source)


def _inline_constants(source: str) -> str:
    """Lua allows a script only 200 locals, so those that name a key or a literal give up theirs."""
    values = {name: f"KEYS[{number}]" for number, name in enumerate(KEY_NAMES, 1)}
    for names, literals in _CONSTANTS.findall(source):
        for name, value in zip(names.split(", "), literals.split(", "), strict=True):
            values[name] = f"({value})"
    return _TOKEN.sub(lambda token: values.get(token[0], token[0]), _CONSTANTS.sub("", source))


def _drop_unused_functions(source: str) -> str:
    """Redis builds every function afresh on each call, which is most of a small call's cost."""
    uses = Counter(_WORD.findall(source))
    pruned = _FUNCTION.sub(lambda match: match[0] if uses[match[1]] > 1 else "", source)
    return source if pruned == source else _drop_unused_functions(pruned)


@cache
def load_script(name: str) -> Script:
    shebang, _, source = (_LUA / f"{name}.lua").read_text("utf-8").partition("\n")
    source = _COMMENT.sub("", _expand(source, set()))
    return Script(f"{shebang}\n{_drop_unused_functions(_inline_constants(source))}")
