"""Structured logs on stderr: readable on a terminal, JSON otherwise, and never with a secret."""

import logging
import sys
import time
from collections.abc import MutableMapping
from typing import Any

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


class Log:
    def __init__(self) -> None:
        self._level = logging.WARNING
        self._plain = False
        self._logger: Any = None
        self._repeats: Lru[tuple[object, ...], _Repeats] = Lru(1024)

    def configure(self, level: int, *, plain: bool = False) -> None:
        """`plain` is for one-off commands, whose stderr is read by a person even when it is a pipe."""
        self._level, self._plain, self._logger = level, plain, None
        logging.basicConfig(handlers=[_LibraryRecords()], level=logging.WARNING, force=True)

    @property
    def is_serving(self) -> bool:
        return not self._plain

    def debug(self, event: str, **fields: object) -> None:
        self.emit(logging.DEBUG, event, fields)

    def info(self, event: str, **fields: object) -> None:
        self.emit(logging.INFO, event, fields)

    def warning(self, event: str, **fields: object) -> None:
        self.emit(logging.WARNING, event, fields)

    def error(self, event: str, **fields: object) -> None:
        self.emit(logging.ERROR, event, fields)

    def emit(self, level: int, event: str, fields: dict[str, object]) -> None:
        if level >= self._level and self._admits(level, event, fields):
            self._logger = self._logger or _build_logger(plain=self._plain)
            fields["trace_id"] = None if self._plain else fields.get("trace_id") or current_trace_id.get()
            self._logger.log(level, event, **{key: value for key, value in fields.items() if value is not None})

    def _admits(self, level: int, event: str, fields: dict[str, object]) -> bool:
        if self._plain or level < logging.INFO:
            return True
        # Names and numbers come later in a line, so its first words tell its kind.
        kind = level, fields.get("logger") or tuple(event[:100].split()[:3])
        self._repeats[kind] = repeats = self._repeats.get(kind) or _Repeats()
        return repeats.admit(MAX_INFOS if level == logging.INFO else MAX_WARNINGS, fields)


log = Log()


class _LibraryRecords(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        log.emit(level, record.getMessage(), {"logger": record.name, "exc_info": record.exc_info})


class _Stderr:
    """Looks `sys.stderr` up each time, and never lets a closed pipe or a full disk stop a stage."""

    def msg(self, line: str) -> None:
        try:
            sys.stderr.write(line + "\n")
            sys.stderr.flush()
        except (OSError, ValueError):
            return

    debug = info = warning = error = msg


def _build_logger(*, plain: bool) -> Any:
    import structlog

    terminal = sys.stderr.isatty()
    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.format_exc_info, _clean]
    if plain:
        processors.append(_render_plain)
    elif terminal:
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, sort_keys=False)
        processors += [_escape, structlog.processors.TimeStamper("%H:%M:%S", utc=False), renderer]
    else:
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    return structlog.wrap_logger(_Stderr(), processors, structlog.make_filtering_bound_logger(logging.DEBUG))


def _clean(_logger: object, _method: str, fields: MutableMapping[str, Any]) -> dict[str, Any]:
    def clean(value: object) -> object:
        if isinstance(value, list | tuple):
            return [clean(item) for item in value]
        if isinstance(value, int | float):
            return value
        # Cut after masking, or half a secret could be left. A traceback's cause is at its end.
        text, half = redact(str(value)), MAX_FIELD_LENGTH // 2
        return text if len(text) <= MAX_FIELD_LENGTH else f"{text[:half]} ... {text[-half:]}"

    return {key: clean(value) for key, value in fields.items()}


def _escape(_logger: object, _method: str, fields: MutableMapping[str, Any]) -> dict[str, Any]:
    return {
        key: (printable(value) if key == "exception" else one_line(value)) if isinstance(value, str) else value
        for key, value in fields.items()
    }


def _render_plain(logger: object, method: str, fields: MutableMapping[str, Any]) -> str:
    fields = _escape(logger, method, fields)
    level, event, traceback = fields.pop("level"), fields.pop("event"), fields.pop("exception", None)
    details = "; ".join(f"{key}: {value}" for key, value in fields.items())
    return f"{level}: {event}" + (f" ({details})" if details else "") + (f"\n{traceback}" if traceback else "")
