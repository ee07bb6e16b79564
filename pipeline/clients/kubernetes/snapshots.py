"""Copies of a cache's items that `differing` can compare without looking at every item."""

from collections.abc import Mapping
from typing import TypeVar

from pipeline.clients.kubernetes.cache import Cache, Caches, R
from pipeline.clients.kubernetes.stream import Scope
from pipeline.mappings import updated

T = TypeVar("T")


class SnapshotCache(Cache[R, T]):
    def __init__(self, owner: Caches, scope: Scope) -> None:
        super().__init__(owner, scope)
        self._snapshot: Mapping[str, T] = {}
        # The items that the snapshot is a copy of, which are replaced when the watch ends, and the keys changed since.
        self._source: object = None
        self._changed: dict[str, None] = {}

    def snapshot(self) -> Mapping[str, T]:
        """The items as they are now. It is the same object until one changes."""
        if self._source is not self.items:
            self._snapshot, self._source = updated({}, self.items), self.items
        self._snapshot = updated(self._snapshot, {key: self.items.get(key) for key in self._changed})
        self._changed = {}
        return self._snapshot

    def _change(self, key: str, old: T | None, new: T | None) -> None:
        self._changed[key] = None
        # With nobody taking snapshots, the names of pods that have come and gone would pile up.
        if len(self._changed) > 2 * len(self.items) + 1000:
            self._source, self._changed = None, {}
        super()._change(key, old, new)
