"""Helpers for tables with an entry for each node, which are large and seldom change."""

from collections import OrderedDict
from collections.abc import Collection, Mapping
from itertools import compress, repeat
from operator import is_not, ne
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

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
        return [key for key in compress(keys, map(is_not, old.values(), new.values())) if old[key] != new[key]]
    changed = compress(keys, map(ne, map(old.get, keys, repeat(_ABSENT)), new.values()))
    return [*changed, *missing(old, new)]


def missing(wanted: Mapping[K, object], found: Mapping[K, object]) -> list[K]:
    """The keys of `wanted` that `found` lacks, in their order."""
    if wanted is found or (len(wanted) == len(found) and list(wanted) == list(found)):
        return []
    return [key for key in wanted if key not in found]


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
