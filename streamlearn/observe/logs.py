"""Logs on standard error: readable lines on a terminal, JSON elsewhere."""

import json
import logging
import os
import sys
from datetime import UTC, datetime

from streamlearn.errors import ConfigError

_LEVELS = ("debug", "info", "warning", "error")


def printable(text: str) -> str:
    """Escape what a terminal would act on. Line ends stay."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress display takes standard error over while it runs.
        stream = sys.stderr
        try:
            stream.write((_line if stream.isatty() else _json)(record, self.format(record)) + "\n")
            stream.flush()
        except (OSError, ValueError):
            self.handleError(record)


def _line(record: logging.LogRecord, message: str) -> str:
    moment = datetime.fromtimestamp(record.created)
    return f"{moment:%H:%M:%S} {record.levelname.lower():<7} {printable(message)}"


def _json(record: logging.LogRecord, message: str) -> str:
    moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
    return json.dumps(
        {
            "time": moment,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
    )


def set_up_logging(default_level: str = "info") -> None:
    """Log at STREAMLEARN_LOG_LEVEL, if that is set. Raises ConfigError."""
    level = (os.environ.get("STREAMLEARN_LOG_LEVEL") or default_level).lower()
    if level not in _LEVELS:
        raise ConfigError(f"STREAMLEARN_LOG_LEVEL must be one of {', '.join(_LEVELS)}")
    logger = logging.getLogger("streamlearn")
    logger.handlers = [_Handler()]
    logger.propagate = False
    logger.setLevel(level.upper())
