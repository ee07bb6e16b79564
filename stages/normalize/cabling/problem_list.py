"""The list of problems that an inspected topology carries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import overload

from msgspec import Struct

from pipeline.model.counters import Counters
from pipeline.model.problems import Problem
from stages.normalize.cabling.plans.model import Plan, PlannedCable, PlanSummary

Checked = tuple[list[Problem], PlanSummary]


class Criteria(Struct, frozen=True, omit_defaults=True):
    """What one check goes by in place of the config: a plan's cables, a rate, and readings with the oldest first."""

    cables: list[PlannedCable] | None = None
    switch_names: dict[str, str] = {}
    rate: str = ""
    counters: Sequence[Counters] = ()

    @property
    def plan(self) -> Plan | None:
        return None if self.cables is None else Plan(self.cables, self.switch_names)

    def __bool__(self) -> bool:
        return self.cables is not None or bool(self.rate or self.counters)


class ProblemList(Sequence[Problem]):
    """A topology's problems. They are found when first read, so a command that never reads them pays nothing."""

    def __init__(
        self, check: Callable[[Criteria], Checked], found: Checked | None = None, homes: Mapping[str, str] | None = None
    ) -> None:
        """`homes` has, by node, the domain that it had when its rack was last in one piece."""
        self.check, self.homes = check, homes or {}
        if found:
            self.found = found

    @cached_property
    def found(self) -> Checked:
        return self.check(Criteria())

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Problem]: ...
    def __getitem__(self, index: int | slice) -> Problem | Sequence[Problem]:
        return self.found[0][index]

    def __iter__(self) -> Iterator[Problem]:
        return iter(self.found[0])

    def __len__(self) -> int:
        return len(self.found[0])
