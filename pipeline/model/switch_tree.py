"""Switches with one parent each, since no scheduler can use one that has two."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from pipeline.model.facet import SwitchPath


class SwitchTree:
    """It may have several roots."""

    def __init__(self, paths: Iterable[SwitchPath] = ()) -> None:
        """`paths` must agree with each other."""
        self._parents: dict[str, str | None] = {}
        for path in set(paths):
            self.add(path)

    def __contains__(self, switch: str) -> bool:
        return switch in self._parents

    def __iter__(self) -> Iterator[str]:
        return iter(self._parents)

    def parent(self, switch: str) -> str | None:
        return self._parents.get(switch)

    def add(self, path: SwitchPath) -> None:
        """`path` must agree with the tree. It may go on above a root."""
        self._parents.update(pairwise(path))
        if path:
            self._parents.setdefault(path[-1], None)

    def to_root(self, path: SwitchPath) -> SwitchPath:
        """`path`, and then the switches above its last."""
        while path and (parent := self._parents.get(path[-1])) is not None:
            path += (parent,)
        return path

    def graft(self, path: SwitchPath) -> SwitchPath:
        """Add `path` as far as its first known switch, from where it goes on as that switch does."""
        known = next((tier for tier, switch in enumerate(path) if switch in self._parents), len(path))
        self.add(own := path[: known + 1])
        return self.to_root(own)
