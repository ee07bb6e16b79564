"""Structured logs on stderr: readable on a terminal, JSON otherwise, and never with a secret."""

import json
import logging
import sys
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime

from pipeline.mappings import Lru
from pipeline.secrets import redact
from pipeline.telemetry.tracing import current_trace_id
from pipeline.text import one_line, printable

# How many lines of one kind a server logs in a minute. Callers and outages can cause any number.
MAX_WARNINGS = 60
MAX_INFOS = 600
MAX_FIELD_LENGTH = 8192
_WINDOW_SECONDS = 60.0


class _Repeats:
    """Counts the lines of one kind."""

    def __init__(self) -> None:
        self._since, self._count = time.monotonic(), 0

    def admit(self, limit: int, fields: dict[str, object]) -> bool:
        """Whether to log one more. The lines before and after a gap say that there is one."""
        if (now := time.monotonic()) - self._since >= _WINDOW_SECONDS:
            if self._count > limit:
                fields["similar_lines_dropped"] = self._count - limit
            self._since, self._count = now, 0
        self._count += 1
        if self._count == limit:
            fields["similar_lines"] = "dropped for up to a minute"
        return self._count <= limit


class _Stderr(logging.Handler):
    """Writes our records and those of libraries alike."""

    def __init__(self, *, plain: bool) -> None:
        super().__init__()
        self._plain = plain
        self._repeats: Lru[tuple[object, ...], _Repeats] = Lru(1024)

    def emit(self, record: logging.LogRecord) -> None:
        event, level = record.getMessage(), min(record.levelno, logging.ERROR)
        fields: dict[str, object] = getattr(record, "fields", {"logger": record.name})
        if not self._admits(level, event, fields):
            return
        fields["trace_id"] = None if self._plain else fields.get("trace_id") or current_trace_id.get()
        fields |= {"event": event, "level": logging.getLevelName(level).lower()}
        if record.exc_info and record.exc_info[1]:
            fields["exception"] = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        cleaned = {key: _clean(value) for key, value in fields.items() if value is not None}
        # Neither a closed pipe nor a full disk may stop a stage.
        with suppress(OSError, ValueError):
            sys.stderr.write(self._line(cleaned) + "\n")
            sys.stderr.flush()

    def _admits(self, level: int, event: str, fields: dict[str, object]) -> bool:
        if self._plain or level < logging.INFO:
            return True
        # Names and numbers come later in a line, so its first words tell its kind.
        kind = level, fields.get("logger") or tuple(event[:100].split()[:3])
        self._repeats[kind] = repeats = self._repeats.get(kind) or _Repeats()
        return repeats.admit(MAX_INFOS if level == logging.INFO else MAX_WARNINGS, fields)

    def _line(self, fields: dict[str, object]) -> str:
        if self._plain:
            return _readable(fields)
        if sys.stderr.isatty():
            return f"{time.strftime('%H:%M:%S')} {_readable(fields)}"
        return json.dumps(fields | {"timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"})


class Log:
    """Takes a line's fields as keywords. `exc_info` adds the traceback of an exception."""

    def __init__(self) -> None:
        self.is_serving = True
        self._handler = _Stderr(plain=False)
        self._level = logging.WARNING

    def configure(self, level: int, *, plain: bool = False) -> None:
        """`plain` is for one-off commands, whose stderr is read by a person even when it is a pipe."""
        self.is_serving, self._handler, self._level = not plain, _Stderr(plain=plain), level
        logging.basicConfig(handlers=[self._handler], level=logging.WARNING, force=True)

    def debug(self, event: str, **fields: object) -> None:
        self.emit(logging.DEBUG, event, fields)

    def info(self, event: str, **fields: object) -> None:
        self.emit(logging.INFO, event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self.emit(logging.WARNING, event, fields)

    def error(self, event: str, **fields: object) -> None:
        self.emit(logging.ERROR, event, fields)

    def emit(self, level: int, event: str, fields: dict[str, object]) -> None:
        if level >= self._level:
            error = fields.pop("exc_info", None)
            exc_info = (type(error), error, None) if error else None
            record = {"levelno": level, "msg": event, "fields": fields, "exc_info": exc_info}
            self._handler.handle(logging.makeLogRecord(record))


log = Log()


def _clean(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_clean(item) for item in value]
    if isinstance(value, int | float):
        return value
    # Cut after masking, or half a secret could be left. A traceback's cause is at its end.
    text, half = redact(str(value)), MAX_FIELD_LENGTH // 2
    return text if len(text) <= MAX_FIELD_LENGTH else f"{text[:half]} ... {text[-half:]}"


def _readable(fields: dict[str, object]) -> str:
    level, event, trace = fields.pop("level"), fields.pop("event"), fields.pop("exception", None)
    details = "; ".join(f"{key}: {value}" for key, value in fields.items())
    line = one_line(f"{level}: {event} ({details})" if details else f"{level}: {event}")
    return f"{line}\n{printable(str(trace))}" if trace else line
