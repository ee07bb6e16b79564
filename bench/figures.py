"""What a benchmark reports."""

import math
from collections.abc import Iterable, Sequence
from statistics import median

from msgspec import Struct


class Figure(Struct, frozen=True, omit_defaults=True):
    name: str
    value: float
    unit: str = ""
    baseline: float | None = None
    baseline_name: str = ""
    ratio: float | None = None
    target: str = ""
    holds: bool | None = None
    # A count is the same on any machine, so a wrong one is a bug and not a slow day.
    is_count: bool = False


class Skipped(Exception):
    """A row cannot run on this machine. The message says what it lacks."""


def compared(name: str, pairs: Sequence[tuple[float, float]], unit: str, against: str, most: float | None) -> Figure:
    """Each pair is a measurement and the baseline taken next to it, so that noise which hit both cancels out."""
    ratio = median(value / baseline for value, baseline in pairs)
    value, baseline = (median(column) for column in zip(*pairs, strict=True))
    target, holds = ("", None) if most is None else (f"ratio <= {most:g}", ratio <= most)
    return Figure(name, value, unit, baseline, against, ratio, target, holds)


def bounded(name: str, value: float, unit: str, most: float, baseline: tuple[float, str] | None = None) -> Figure:
    reference, against = baseline or (None, "")
    return Figure(name, value, unit, reference, against, target=f"<= {most:g} {unit}", holds=value <= most)


def count(name: str, value: int, expected: int = 0) -> Figure:
    return Figure(name, value, target=f"= {expected:,}", holds=value == expected, is_count=True)


def percentile(values: Iterable[float], share: float) -> float:
    """By nearest rank, so it is a value that was measured."""
    ordered = sorted(values)
    return ordered[math.ceil(share * len(ordered)) - 1]
