"""Finds room for a new domain's blocks among blocks that must not move."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from pipeline.model.facet import SwitchPath

# Stands for a switch above all roots, which every two domains share.
_ANYWHERE = ""

# How many consecutive blocks are wanted, and the multiple at which they must start.
Shape = tuple[int, int]


class Vacancies:
    """`paths` has, for each position in use so far, the switches above its domain; `None` where that has left.

    `awaited` are the positions whose domain may come back.
    """

    def __init__(self, paths: Sequence[SwitchPath | None], awaited: set[int]) -> None:
        self._paths, self._awaited = list(paths), awaited
        self._vacant = self._paths.count(None)
        self._last = next((path for path in reversed(paths) if path is not None), ())
        self._starts: dict[Shape, defaultdict[tuple[str, bool], list[int]]] = {}

    def shared_with_last(self, path: SwitchPath) -> int:
        return len(set(path) & set(self._last))

    def take(self, path: SwitchPath, shape: Shape) -> int:
        """The first position of a run that is now taken: a gap, or the end, whichever has the closer neighbour."""
        width, step = shape
        start = self._gap(path, shape)
        if start is None:
            start = len(self._paths) + -len(self._paths) % step
            self._vacant += start + width - len(self._paths)
            self._paths += [None] * (start + width - len(self._paths))
            self._last = path
        self._vacant -= width
        self._paths[start : start + width] = [path] * width
        for other in self._starts:
            self._offer(other, path, before=start)
            self._offer(other, path, after=start + width)
        return start

    def _gap(self, path: SwitchPath, shape: Shape) -> int | None:
        starts = self._starts_for(shape)
        # On a tie a gap is left for its domain to come back to, until gaps make up most of the file.
        crowded = self._vacant * 2 > len(self._paths)
        for switch in (*path, _ANYWHERE):
            end_is_as_close = switch == _ANYWHERE or switch in self._last
            candidates = starts[switch, crowded or not end_is_as_close]
            while candidates:
                start = candidates.pop()
                if start >= 0 and self._paths[start : start + shape[0]] == [None] * shape[0]:
                    return start
            if end_is_as_close:
                break
        return None

    def _starts_for(self, shape: Shape) -> defaultdict[tuple[str, bool], list[int]]:
        """Where a run could start, by a switch above its neighbour and by whether awaited positions may be used."""
        if shape not in self._starts:
            self._starts[shape] = defaultdict(list)
            end = len(self._paths)
            for path, run in groupby(reversed(self._paths)):
                start = end - len(list(run))
                if path is None:
                    self._offer(shape, (), after=start)
                else:
                    self._offer(shape, path, before=start)
                    self._offer(shape, path, after=end)
                end = start
        return self._starts[shape]

    def _offer(self, shape: Shape, path: SwitchPath, *, before: int | None = None, after: int = 0) -> None:
        width, step = shape
        start = after + -after % step if before is None else (before - width) // step * step
        is_free = self._awaited.isdisjoint(range(start, start + width))
        for switch in (*path, _ANYWHERE):
            self._starts[shape][switch, True].append(start)
            if is_free:
                self._starts[shape][switch, False].append(start)
