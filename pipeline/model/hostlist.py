"""Slurm's host list notation, such as `gpu[01-04,07],login1`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from pipeline.errors import InputError
from pipeline.text import quoted

MAX_HOSTS = 500_000
MAX_NAME_LENGTH = 253
# Slurm refuses a longer range, and holds each number in 64 bits.
_MAX_RANGE = 65_536
_MAX_DIGITS = 18

_ITEM = re.compile(r"(?:[^\s,\[\]]++|\[[^\[\]]*+\])++|[\[\]]")
_BRACKET = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(rf"\s*([0-9]{{1,{_MAX_DIGITS}}})\s*(?:-\s*([0-9]{{1,{_MAX_DIGITS}}})\s*)?")

_Range = tuple[range, int]


def expand(hostlists: str | Iterable[str], limit: int = MAX_HOSTS) -> list[str]:
    """The names in one or several host lists, in the order written. Raises `InputError`."""
    names: list[str] = []
    for literals, brackets, _ in _items(hostlists, limit):
        parts = [
            [literal + str(number).zfill(width) for numbers, width in ranges for number in numbers]
            for literal, ranges in zip(literals, brackets, strict=False)
        ]
        names += parts[0] if len(parts) == 1 and not literals[-1] else map("".join, product(*parts, literals[-1:]))
    return names


def count(hostlists: str | Iterable[str], limit: int = MAX_HOSTS) -> int:
    """How many names `expand` would give, without making them. Raises as it does."""
    return sum(size for _, _, size in _items(hostlists, limit))


def _items(hostlists: str | Iterable[str], room: int) -> Iterator[tuple[list[str], list[list[_Range]], int]]:
    """For each item: the text around its brackets, the ranges in each bracket, and the number of names."""
    for text in [hostlists] if isinstance(hostlists, str) else hostlists:
        for found in _ITEM.finditer(text):
            if (item := found[0]) in "[]":
                raise InputError(f"the host list {quoted(text)} has a bracket without its partner")
            if item.count("[") > MAX_NAME_LENGTH:
                raise _too_long(text)
            if item.count(",") > room:
                raise _too_many(text)
            pieces = _BRACKET.split(item)
            literals, brackets = pieces[::2], []
            length, size = len("".join(literals)), 1
            for piece in pieces[1::2]:
                ranges, widest, numbers = _ranges(piece, text)
                brackets.append(ranges)
                length, size = length + widest, size * numbers
            if length > MAX_NAME_LENGTH:
                raise _too_long(text)
            if (room := room - size) < 0:
                raise _too_many(text)
            yield literals, brackets, size


def _too_long(text: str) -> InputError:
    return InputError(f"the host list {quoted(text)} has a name of over {MAX_NAME_LENGTH} characters")


def _too_many(text: str) -> InputError:
    return InputError(f"the host list {quoted(text)} expands to too many hosts; the limit is {MAX_HOSTS:,} in all")


def _ranges(bracket: str, text: str) -> tuple[list[_Range], int, int]:
    """The ranges, the most digits that one starts with, and how many numbers they hold."""
    ranges, widest, size = [], 0, 0
    for part in bracket.split(","):
        found = _RANGE.fullmatch(part)
        if not found or not (numbers := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise InputError(f"the host list {quoted(text)} has {quoted(part)} where a number or rising range belongs")
        ranges.append((numbers, len(found[1])))
        widest, size = max(widest, len(found[1])), size + len(numbers)
    return ranges, widest, size


def compress(names: Iterable[str]) -> str:
    """The shortest usual spelling of a set of names. `expand` gives the same set back."""
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for name in names:
        prefix = name.rstrip("0123456789")
        if len(digits := name.removeprefix(prefix)) > _MAX_DIGITS:
            prefix, digits = name, ""
        groups[prefix].add(digits)
    items = []
    for prefix, numbers in sorted(groups.items()):
        if "" in numbers:
            numbers.remove("")
            items.append(prefix)
        if len(numbers) == 1:
            items.append(prefix + numbers.pop())
        elif numbers:
            items.append(f"{prefix}[{','.join(_runs(numbers))}]")
    return ",".join(items)


def _runs(numbers: set[str]) -> Iterator[str]:
    first, last = min(numbers), max(numbers)
    if len(set(map(len, numbers))) == 1 and int(last) - int(first) + 1 == len(numbers) <= _MAX_RANGE:
        yield f"{first}-{last}"
        return
    ordered = sorted(sorted(numbers), key=int)
    first = last = ordered[0]
    start = value = int(first)
    for digits in ordered[1:]:
        value += 1
        # A range takes its padding from its first number, so `02` cannot be followed by `3`.
        if digits != str(value).zfill(len(first)) or value - start == _MAX_RANGE:
            yield first if first is last else f"{first}-{last}"
            first = digits
            start = value = int(digits)
        last = digits
    yield first if first is last else f"{first}-{last}"
