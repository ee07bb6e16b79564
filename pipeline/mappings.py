"""Helpers for tables with an entry for each node, which are large and seldom change."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from itertools import compress, filterfalse, repeat
from operator import ne
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")
T = TypeVar("T")

_ABSENT = object()


def differing(old: Mapping[K, V], new: Mapping[K, V]) -> list[K]:
    """The keys that came, went or have another value. No Python code runs for an entry that is the same."""
    if old is new:
        return []
    if not old or not new:
        return [*old, *new]
    keys = list(new)
    if keys == list(old):
        # In a large table each look-up is a trip to main memory, and walking two in step needs none.
        return list(compress(keys, map(ne, old.values(), new.values())))
    changed = compress(keys, map(ne, map(old.get, keys, repeat(_ABSENT)), new.values()))
    return [*changed, *missing(old, new)]


def missing(wanted: Mapping[K, object], found: Mapping[K, object]) -> list[K]:
    """The keys of `wanted` that `found` lacks, in their order."""
    if wanted is found or (len(wanted) == len(found) and list(wanted) == list(found)):
        return []
    return list(filterfalse(found.__contains__, wanted))


def without(table: Mapping[K, V], keys: Collection[K]) -> Mapping[K, V]:
    """`table` less those keys. It is the same object if it has none of them."""
    if not (present := [key for key in keys if key in table]):
        return table
    rest = dict(table)
    for key in present:
        rest.pop(key, None)
    return rest


def only(table: Mapping[K, V], keys: Collection[K]) -> dict[K, V]:
    return {key: table[key] for key in keys if key in table}


class Derived(Generic[V, R, T]):
    """A value made from a row for each entry of a table. A row is made again only when its entry changes."""

    def __init__(self, row_of: Callable[[V], R], combine: Callable[[Mapping[str, R]], T]) -> None:
        self._row_of, self._combine = row_of, combine
        self._table: Mapping[str, V] = {}
        self._rows: dict[str, R] = {}
        self._value = combine({})

    def of(self, table: Mapping[str, V]) -> T:
        """The same object as last time, unless a row differs. `table` must not be changed afterwards."""
        keys = differing(self._table, table)
        made = {key: self._row_of(table[key]) for key in keys if key in table}
        if len(made) < len(keys) or not made.items() <= self._rows.items():
            rows = self._rows | made
            if len(made) < len(keys) or len(rows) > len(self._rows):
                rows = only(rows, sorted(table))
            self._rows, self._value = rows, self._combine(rows)
        self._table = table
        return self._value


class Lru(OrderedDict[K, V]):
    """Keeps the `limit` entries that were most recently set or passed to `move_to_end`."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        while len(self) > self.limit:
            self.popitem(last=False)
