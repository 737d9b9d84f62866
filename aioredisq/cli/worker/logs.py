"""A worker's log, on standard error."""

import logging
from datetime import UTC, datetime

from aioredisq.cli.terminal import json_line, printable_lines
from aioredisq.display import to_jsonable

logger = logging.getLogger("aioredisq.worker")

_DOCUMENT_FIELDS = ("queue", "id", "key", "attempt")


def set_up_logging(level: str, as_json: bool) -> None:
    """Does nothing if the application has set up its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts at the margin, so a document cannot forge a record."""
        heading = f"{self.formatTime(record)} {record.levelname} [{record.process}] {record.name}"
        text = f"{heading}: {record.getMessage()}"
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        return printable_lines(text).replace("\n", "\n    ")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        facts = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "pid": record.process,
            "logger": record.name,
            "message": _encodable(record.getMessage()),
            **{name: getattr(record, name) for name in _DOCUMENT_FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            facts["traceback"] = _encodable(self.formatException(record.exc_info))
        return json_line(to_jsonable(facts))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
