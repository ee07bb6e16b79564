"""Would Slurm start a job of whole nodes, and where? A model of its block and tree plugins, tested against slurmctld.

It leaves out node weights, features and `TopologyParam`.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cached_property

from pipeline.formats.slurm_topology import Section
from pipeline.model.hostlist import expand

# How many nodes a job takes of each block or leaf, by its position.
Taken = dict[int, int]
# With no `BlockSizes`, Slurm doubles the first block's size this often.
_DEFAULT_LEVELS = 5


class Placer(ABC):
    """Places jobs on the free nodes of one partition. `units` has those of each block or leaf."""

    noun = ""

    def __init__(self, units: Sequence[Sequence[str]], names: Sequence[str]) -> None:
        self.units, self.names = units, names

    @abstractmethod
    def take(self, size: int, segment: int = 0) -> Taken | None:
        """`None` if the job would not start."""

    def nodes(self, taken: Taken) -> list[str]:
        return [node for position, number in taken.items() for node in self.units[position][:number]]

    @cached_property
    def usable(self) -> int:
        return len(set[str]().union(*self.units))


def placer(section: Section | None, free: Collection[str]) -> Placer:
    """A ring or a torus is taken for flat."""
    wanted = frozenset(free)
    units = (section.switches or section.blocks) if section else []
    hosts = [[host for host in expand(unit.nodes or "") if host in wanted] for unit in units]
    if section and section.switches:
        return TreePlacer(section, hosts)
    # The block plugin steps aside for a job that can have none of its nodes.
    if section and any(hosts):
        return BlockPlacer(section, hosts)
    return FlatPlacer([sorted(wanted)], [""])


class FlatPlacer(Placer):
    def take(self, size: int, segment: int = 0) -> Taken | None:
        return {0: size} if size <= len(self.units[0]) else None


class TreePlacer(Placer):
    noun = "leaf"

    def __init__(self, section: Section, hosts: Sequence[Sequence[str]]) -> None:
        super().__init__(hosts, [unit.name for unit in section.switches])
        position = {name: at for at, name in enumerate(self.names)}
        self._children = [[position[c] for c in expand(u.children or "") if c in position] for u in section.switches]
        # For each switch, its height and the free nodes below it. A node may be below it in several ways.
        self._below: dict[int, tuple[int, frozenset[str]]] = {}
        ranks = ((*self._measure(at), at) for at in range(len(hosts)))
        self._by_rank = sorted((height, len(below), at) for height, below, at in ranks)

    def _measure(self, switch: int) -> tuple[int, frozenset[str]]:
        if switch not in self._below:
            # This stands in for the switch while a cycle leads back to it.
            self._below[switch] = 0, frozenset(self.units[switch])
            if children := [self._measure(child) for child in self._children[switch]]:
                heights, nodes = zip(*children, strict=True)
                self._below[switch] = max(heights) + 1, frozenset[str]().union(*nodes)
        return self._below[switch]

    def take(self, size: int, segment: int = 0) -> Taken | None:
        """Below the lowest switch that has room, the fullest parts first and the tightest for the rest."""
        top = next((at for _, free, at in self._by_rank if free >= size), None)
        if top is None:
            return None
        taken: Taken = {}
        self._fill(top, size, taken)
        return taken

    def _fill(self, switch: int, size: int, taken: Taken) -> None:
        height = self._below[switch][0]
        if not height:
            taken[switch] = size
            return
        lower = [child for child in self._children[switch] if self._below[child][0] < height]
        for child, number in _shares({child: len(self._below[child][1]) for child in lower}, size):
            self._fill(child, number, taken)


class BlockPlacer(Placer):
    noun = "block"

    def __init__(self, section: Section, hosts: Sequence[Sequence[str]]) -> None:
        super().__init__(hosts, [unit.name for unit in section.blocks])
        self.rules = BlockRules(sizes_of(section), [*map(len, hosts)])

    def take(self, size: int, segment: int = 0) -> Taken | None:
        return self.rules.take(size, segment)


def sizes_of(section: Section) -> list[int]:
    first = next((len(expand(block.nodes)) for block in section.blocks if block.nodes), 1)
    return section.sizes or [first << level for level in range(_DEFAULT_LEVELS)]


class BlockRules:
    """`counts` has the free nodes of each base block, in the file's order."""

    def __init__(self, sizes: Sequence[int], counts: Sequence[int]) -> None:
        self.base, self._counts = max(sizes[0], 1), counts
        self._widths = sorted({max(size // self.base, 1) for size in sizes})
        self._sums: dict[int, list[int]] = {}

    def take(self, size: int, segment: int = 0) -> Taken | None:
        if not 0 < segment < size:
            return self._take(size)
        if size % segment:
            return None
        rest, taken = BlockRules([self.base * width for width in self._widths], counts := list(self._counts)), Taken()
        for _ in range(size // segment):
            if not (part := rest._take(segment)):
                return None
            for position, number in part.items():
                taken[position] = taken.get(position, 0) + number
                counts[position] -= number
                for width, sums in rest._sums.items():
                    sums[position // width] -= number
        return taken

    def limits(self, size: int) -> tuple[int, int, int]:
        """In base blocks: the aligned run that must hold the job, and the parts of which it may use only so many."""
        needed = -(-size // self.base)
        run = next((width for width in self._widths if width >= needed), len(self._counts))
        part = max((width for width in self._widths if width < needed), default=1)
        return run, part, -(-size // (part * self.base))

    def room(self, size: int) -> list[int]:
        """For each aligned run, how many nodes it can give to a job of that size."""
        run, part, most = self.limits(size)
        if run == part * most:
            return self._totals(run)
        # Slurm counts only whole parts, which is why a file needs its padding.
        parts, width = self._totals(part), run // part
        runs = (parts[at * width : (at + 1) * width] for at in range(len(self._totals(run))))
        return [sum(sorted(one, reverse=True)[:most]) for one in runs]

    def _totals(self, width: int) -> list[int]:
        if width not in self._sums:
            counts = self._counts
            self._sums[width] = [sum(counts[start : start + width]) for start in range(0, len(counts), width)]
        return self._sums[width]

    def _take(self, size: int) -> Taken | None:
        run, part, most = self.limits(size)
        totals = self._totals(run)
        # The tightest run, and of equal ones the last.
        fitting = [at for at, room in enumerate(self.room(size)) if room >= size]
        if not fitting:
            return None
        start, counts = min(reversed(fitting), key=totals.__getitem__) * run, self._counts
        end = min(start + run, len(counts))
        if run == part * most or part == 1:
            return dict(_shares(dict(enumerate(counts[start:end], start)), size))
        parts, taken = self._totals(part), Taken()
        for index, number in _shares({at: parts[at] for at in range(start // part, -(-end // part))}, size):
            blocks = range(index * part, min((index + 1) * part, end))
            taken.update(_shares({at: counts[at] for at in blocks}, number))
        return taken


def _shares(room: dict[int, int], size: int) -> list[tuple[int, int]]:
    """The largest places until one holds the rest, and then the smallest that does. Later ones win ties."""
    shares, places = [], sorted(zip(room.values(), room, strict=True))
    while places and places[-1][0] < size:
        free, at = places.pop()
        shares.append((at, free))
        size -= free
    if places:
        tightest = places[bisect_left(places, (size,))][0]
        shares.append((places[bisect_left(places, (tightest + 1,)) - 1][1], size))
    return shares
