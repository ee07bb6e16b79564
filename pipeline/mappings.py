"""Helpers for tables with an entry for each node, which are large and seldom change."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import compress, filterfalse, repeat
from operator import ne
from typing import Generic, TypeVar

from msgspec import Struct

K = TypeVar("K")
V = TypeVar("V")
R = TypeVar("R")
T = TypeVar("T")

_ABSENT = object()
# A reader that is further behind than this compares every entry.
_VERSIONS_KNOWN = 16


class _Version(dict[K, V]):
    """A table that is never changed, and knows how it differs from the last few that it was made from."""

    __slots__ = ("earlier", "token")
    token: object
    # Newest first: the token of each, and the keys in which the next one differs from it.
    earlier: tuple[tuple[object, Collection[K]], ...]


def _next_version(table: Mapping[K, V], rows: Mapping[K, V], removed: Collection[K]) -> Mapping[K, V]:
    new = _Version(table)
    new.update(rows)
    for key in removed:
        new.pop(key, None)
    new.token, new.earlier = object(), ()
    if isinstance(table, _Version):
        new.earlier = ((table.token, (*rows, *removed)), *table.earlier[: _VERSIONS_KNOWN - 1])
    return new


def _touched(old: Mapping[K, object], new: Mapping[K, object]) -> Collection[K] | None:
    """The only keys that can differ, if `new` was made from `old`."""
    if isinstance(old, _Version) and isinstance(new, _Version):
        for steps, (token, _) in enumerate(new.earlier, 1):
            if token is old.token:
                return {key: None for _, keys in new.earlier[:steps] for key in keys}
    return None


def updated(table: Mapping[K, V], rows: Mapping[K, V | None]) -> Mapping[K, V]:
    """`table` with these rows, less those that are `None`. It is the same object if none differs."""
    changed = {key: row for key, row in rows.items() if row is not None and table.get(key) != row}
    removed = [key for key, row in rows.items() if row is None and key in table]
    return _next_version(table, changed, removed) if changed or removed else table


def without(table: Mapping[K, V], keys: Collection[K]) -> Mapping[K, V]:
    """`table` less those keys. It is the same object if it has none of them."""
    return _next_version(table, {}, present) if (present := [key for key in keys if key in table]) else table


def differing(old: Mapping[K, V], new: Mapping[K, V]) -> list[K]:
    """The keys that came, went or have another value. No Python code runs for an entry that is the same."""
    if old is new:
        return []
    if not old or not new:
        return [*old, *new]
    if (touched := _touched(old, new)) is not None:
        return [key for key in touched if old.get(key, _ABSENT) != new.get(key, _ABSENT)]
    keys = list(new)
    if keys == list(old):
        # In a large table each look-up is a trip to main memory, and walking two in step needs none.
        return list(compress(keys, map(ne, old.values(), new.values())))
    changed = compress(keys, map(ne, map(old.get, keys, repeat(_ABSENT)), new.values()))
    return [*changed, *missing(old, new)]


def missing(wanted: Mapping[K, object], found: Mapping[K, object]) -> list[K]:
    """The keys of `wanted` that `found` lacks."""
    if (touched := _touched(wanted, found)) is not None:
        return [key for key in touched if key in wanted and key not in found]
    if wanted is found or (len(wanted) == len(found) and list(wanted) == list(found)):
        return []
    return list(filterfalse(found.__contains__, wanted))


def only(table: Mapping[K, V], keys: Collection[K]) -> dict[K, V]:
    return {key: table[key] for key in keys if key in table}


def regrouped(
    groups: Mapping[K, tuple[str, ...]], leaving: Mapping[str, K], joining: Mapping[str, K]
) -> Mapping[K, tuple[str, ...]]:
    """The sorted members of each group, once these have left and joined. Other groups stay the same objects."""
    if not leaving and not joining:
        return groups
    members = {
        key: [name for name in groups.get(key, ()) if name not in leaving]
        for key in {*leaving.values(), *joining.values()}
    }
    for name, key in joining.items():
        members[key].append(name)
    rows = {key: tuple(sorted(names)) for key, names in members.items() if names}
    return _next_version(groups, rows, members.keys() - rows.keys())


class Inputs(Struct, frozen=True):
    """All that something is worked out from for each name: its row in each table, and what concerns every name."""

    tables: Sequence[Mapping[str, object]] = ()
    setting: object = None

    def changed_since(self, before: "Inputs") -> set[str]:
        if len(before.tables) != len(self.tables) or before.setting != self.setting:
            return set[str]().union(*before.tables, *self.tables)
        return set[str]().union(*map(differing, before.tables, self.tables))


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
