"""Durations as Go writes them: `15s`, `1m30s`, `500ms`. Days are allowed too: `90d`."""

import re

from pipeline.errors import InputError
from pipeline.text import quoted

_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "\u00b5s": 1e-6,
    "\u03bcs": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "m": 60.0,
    "h": 3600.0,
    "d": 86400.0,
}
_PART = rf"([0-9]{{1,12}}(?:\.[0-9]{{0,12}})?|\.[0-9]{{1,12}})({'|'.join(_UNITS)})"


class Duration(float):
    """Seconds. As a parameter's type, it is read from a Go duration."""


def parse_duration(text: str) -> Duration:
    text = text.strip().removeprefix("+")
    if text != "0" and not re.fullmatch(f"(?:{_PART}){{1,8}}", text):
        raise InputError(f"{quoted(text)} is not a duration; write a number with a unit, such as 500ms, 15s or 1h30m")
    return Duration(sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text)))


def format_duration(seconds: float) -> str:
    if 0 < seconds < 1:
        return f"{seconds * 1000:g}ms"
    if seconds and seconds % 86400 == 0:
        return f"{seconds / 86400:g}d"
    return f"{seconds / 60:g}m" if seconds and seconds % 60 == 0 else f"{seconds:g}s"
