"""Small helpers for the words that operators read."""

import re
import time
from collections.abc import Collection, Iterable
from itertools import islice

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with everything escaped that could steer a terminal. Newlines and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def quoted(value: object, limit: int = 80) -> str:
    """A value from outside, fit to stand in a message."""
    text = one_line(str(value)[: limit + 1])
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}..."'


def escape_like_go(json_text: str) -> str:
    """Go's JSON writer escapes a few more characters, and some of our bytes are to match Topograph's."""
    for character in "<>&\u2028\u2029":
        json_text = json_text.replace(character, f"\\u{ord(character):04x}")
    return json_text


def fnv1a_64(data: bytes) -> int:
    """The hash that Topograph uses for request IDs and long label values."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = ((value ^ byte) * 0x100000001B3) & 0xFFFFFFFFFFFFFFFF
    return value


def clock_time(seconds: float) -> str:
    """Seconds since the epoch, in the local time zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Collection[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(map(one_line, islice(names, limit)))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def nearest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word[:100].lower(), spellings, n=1, cutoff=0.5)
    return spellings[matches[0]] if matches else None
