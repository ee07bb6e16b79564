"""Copies of a cache's items that can tell what changed between them without comparing every item."""

from collections import deque
from collections.abc import Mapping
from typing import Generic, TypeVar

from pipeline.clients.kubernetes.cache import Cache, Caches, R
from pipeline.clients.kubernetes.stream import Scope
from pipeline.mappings import differing

T = TypeVar("T")

# A reader that is further behind than this compares every item.
_CHANGES_KEPT = 256


class _Snapshot(dict[str, T], Generic[T]):
    # The dict that it is a copy of, how many changes that had seen, and the keys of the latest, newest first.
    source: object
    changes: int
    latest: tuple[str, ...]


class SnapshotCache(Cache[R, T]):
    def __init__(self, owner: Caches, scope: Scope) -> None:
        super().__init__(owner, scope)
        self._changes = 0
        self._latest: deque[str] = deque(maxlen=_CHANGES_KEPT)
        self._snapshot: _Snapshot[T] | None = None

    def snapshot(self) -> Mapping[str, T]:
        """The items as they are now. It is the same object until one changes."""
        copy = self._snapshot
        if copy is None or copy.changes != self._changes or copy.source is not self.items:
            copy = self._snapshot = _Snapshot(self.items)
            copy.source, copy.changes, copy.latest = self.items, self._changes, tuple(self._latest)
        return copy

    def _change(self, key: str, old: T | None, new: T | None) -> None:
        self._changes += 1
        self._latest.appendleft(key)
        super()._change(key, old, new)


def changed_keys(old: Mapping[str, T], new: Mapping[str, T]) -> list[str]:
    """Like `differing`, and quicker for two snapshots of one cache."""
    if isinstance(old, _Snapshot) and isinstance(new, _Snapshot) and old.source is new.source:
        distance = new.changes - old.changes
        if 0 <= distance <= len(new.latest):
            return [key for key in dict.fromkeys(new.latest[:distance]) if old.get(key) != new.get(key)]
    return differing(old, new)
