"""Assembles the scripts in `lua/`. A line `--#include name` pulls in `lua/include/name.lua`."""

import re
from functools import cache
from importlib.resources import files

from aioredisq.connection.scripts import Script
from aioredisq.store.keys import KEY_NAMES

_LUA = files(__package__) / "lua"
_INCLUDE = re.compile(r"^--#include (\w+)$", re.MULTILINE)
_LITERAL = r"(?:-?\d+|'[^',]*')"
_CONSTANTS = re.compile(
    rf"^local ([A-Z_]+(?:, [A-Z_]+)*) = ({_LITERAL}(?:, {_LITERAL})*)(?: --.*)?$", re.MULTILINE
)
_TOKEN = re.compile(r"--.*|'[^']*'|\b[A-Z_]+\b")


def _expand(source: str, included: set[str]) -> str:
    def include(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        return _expand((_LUA / "include" / f"{match[1]}.lua").read_text("utf-8"), included)

    return _INCLUDE.sub(include, source)


def _inline_constants(source: str) -> str:
    """Lua allows a script only 200 locals, so those that name a literal give up theirs."""
    values = {
        name: f"({value})"
        for names, literals in _CONSTANTS.findall(source)
        for name, value in zip(names.split(", "), literals.split(", "), strict=True)
    }
    return _TOKEN.sub(lambda token: values.get(token[0], token[0]), _CONSTANTS.sub("", source))


@cache
def load_script(name: str) -> Script:
    shebang, _, source = (_LUA / f"{name}.lua").read_text("utf-8").partition("\n")
    included: set[str] = set()
    body = _inline_constants(_expand(source, included))
    key_names = f"local {', '.join(KEY_NAMES)} = unpack(KEYS)" if "queue" in included else ""
    return Script(f"{shebang}\n{key_names}\n{body}")
