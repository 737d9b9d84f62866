"""The `aioredisq` command. It is a client of the public interface, like any other program."""

import sys
from typing import NoReturn


def main() -> NoReturn:
    try:
        from aioredisq.cli.app import run
    except ModuleNotFoundError as error:
        sys.exit(missing_extra("cli", error))
    sys.exit(run(sys.argv[1:]))


def missing_extra(extra: str, error: BaseException) -> str:
    return f"this needs the `{extra}` extra: pip install 'aioredisq[{extra}]' ({error})"
