"""The list of problems that an inspected topology carries."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, overload

from pipeline.model.problems import Problem

if TYPE_CHECKING:
    from stages.normalize.cabling.plans.model import Plan, PlanSummary

Checked = tuple[list[Problem], "PlanSummary"]


class ProblemList(Sequence[Problem]):
    """A topology's problems. They are found when first read, so a command that never reads them pays nothing."""

    def __init__(self, check: Callable[["Plan | None"], Checked], found: Checked | None = None) -> None:
        """`check` finds them by a plan, or with `None` by the config's."""
        self.check = check
        if found:
            self.found = found

    @cached_property
    def found(self) -> Checked:
        return self.check(None)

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
