"""Assembles the scripts in `lua/`. A line `--#include name` pulls in `lua/include/name.lua`.

Redis builds a script's functions afresh on each call, which is most of a small call's cost. The
passes here cut that cost, and change nothing else.
"""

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
_LOCAL = re.compile(r"^local (?:function )?(\w+(?:, \w+)*)", re.MULTILINE)
_LOCAL_KEYWORD = re.compile(r"^local (?:[\w, ]+$)?", re.MULTILINE)
_MUCH_USED = 5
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
    uses = Counter(_WORD.findall(source))
    pruned = _FUNCTION.sub(lambda match: match[0] if uses[match[1]] > 1 else "", source)
    return source if pruned == source else _drop_unused_functions(pruned)


def _reorder_locals(source: str) -> str:
    """For each local that a new function uses, Lua searches the others from the last declared.
    So all are declared at the top, the most used last, and the definitions become assignments."""
    names = [name for names in _LOCAL.findall(source) for name in names.split(", ")]
    assert len(names) == len(set(names)), "a top-level local is declared twice"
    users = Counter(word for it in _FUNCTION.finditer(source) for word in set(_WORD.findall(it[0])))
    names.sort(key=lambda name: users[name] if users[name] >= _MUCH_USED else 0)
    return f"local {', '.join(names)}\n{_LOCAL_KEYWORD.sub('', source)}" if names else source


@cache
def load_script(name: str) -> Script:
    shebang, _, source = (_LUA / f"{name}.lua").read_text("utf-8").partition("\n")
    source = _COMMENT.sub("", _expand(source, set()))
    source = _reorder_locals(_drop_unused_functions(_inline_constants(source)))
    return Script(f"{shebang}\n{source}")
