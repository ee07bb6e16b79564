"""Keeps what was made for each group of nodes, since nearly all groups are the same at the next render."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import compress, count
from operator import ne
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Results for groups that have since changed would pile up, so all are dropped after this many renders.
_RENDERS_KEPT = 200


class RenderCache:
    """An engine keeps one for its lifetime. Called with a pure function, it gives that function with a cache."""

    def __init__(self, *, is_on: bool = True) -> None:
        self._is_on = is_on
        self._functions: dict[Callable[..., Any], Callable[..., Any]] = {}
        self._lists: dict[tuple[Callable[..., Any], int], tuple[Sequence[Any], list[Any]]] = {}
        self._renders = 0

    def __call__(self, function: F) -> F:
        if not self._is_on:
            return function
        if (cached := self._functions.get(function)) is None:
            cached = self._functions[function] = cache(function)
        return cast("F", cached)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """For a list that is much like the last of its length. Comparing unchanged hosts is free, unlike hashing."""
        if not self._is_on:
            return list(map(function, items))
        key, cached = (function, len(items)), self(function)
        if last := self._lists.get(key):
            results = last[1].copy()
            for position in compress(count(), map(ne, last[0], items)):
                results[position] = cached(items[position])
        else:
            results = list(map(cached, items))
        self._lists[key] = tuple(items), results
        return results.copy()

    def count_render(self) -> None:
        self._renders += 1
        if self._renders % _RENDERS_KEPT == 0:
            self._functions, self._lists = {}, {}


# For text that is made once.
NO_CACHE = RenderCache(is_on=False)
