"""Keeps what was made for each group of nodes, since nearly all groups are the same at the next render."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# Results for groups that have since changed would pile up, so all are dropped after this many renders.
_RENDERS_KEPT = 200


class RenderCache:
    """An engine keeps one for its lifetime. Called with a pure function, it gives that function with a cache."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._renders = 0

    def __call__(self, function: F) -> F:
        if not self._is_on:
            return function
        if (cached := self._functions.get(function)) is None:
            cached = self._functions[function] = cache(function)
        return cast("F", cached)

    def count_render(self) -> None:
        self._renders += 1
        if self._renders % _RENDERS_KEPT == 0:
            self._functions = {}


# For text that is made once.
NO_CACHE = RenderCache(is_on=False)
