"""The order of domains in a block topology. Slurm makes its larger blocks from neighbours in the file."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from pipeline.model.facet import SwitchPath
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.placement import BlockRules

# A domain's name, the switches above it, and its nodes in number.
Rack = tuple[str, SwitchPath, int]
# A block's nodes in number, and the switches above them.
Seat = tuple[int, SwitchPath]


class _Run(Struct, frozen=True, gc=False):
    """Domains that are to stand together. Their number is a power of two."""

    switches: frozenset[str]
    # The first one's place in the fabric's order.
    rank: int
    names: tuple[str, ...]
    # The switches above it, while it is one domain.
    path: SwitchPath = ()

    def turn(self) -> tuple[int, int]:
        # Of equal runs Slurm takes the last, so one made of leftovers must not be that.
        return -len(self.switches), self.rank


def packed(racks: Sequence[Rack], base: int) -> list[str]:
    """Domains that share a switch fill aligned runs, and those left over pair up. Short ones come after all those."""
    singles = [
        _Run(frozenset(path), rank, (name,), path) for rank, (name, path, size) in enumerate(racks) if size >= base
    ]
    whole = _runs_below(singles, 0)
    short = sorted((rack for rack in racks if rack[2] < base), key=lambda rack: -rack[2])
    return [*(name for run in whole for name in run.names), *(name for name, _, _ in short)]


def _runs_below(singles: list[_Run], depth: int) -> list[_Run]:
    """The widest first, and no two of one width."""
    if len(singles) == 1:
        return singles
    branches: defaultdict[str, list[_Run]] = defaultdict(list)
    for run in singles:
        branches[run.path[-1 - depth] if len(run.path) > depth else ""].append(run)
    by_width: defaultdict[int, list[_Run]] = defaultdict(list)
    for switch, branch in branches.items():
        for run in _runs_below(branch, depth + 1) if switch else branch:
            by_width[len(run.names)].append(run)
    left: list[_Run] = []
    while by_width:
        alike = sorted(by_width.pop(width := min(by_width)), key=_Run.turn)
        left += alike[len(alike) // 2 * 2 :]
        for one, other in zip(alike[::2], alike[1::2], strict=False):
            joined = _Run(one.switches | other.switches, one.rank, one.names + other.names)
            by_width[width * 2].append(joined)
    return left[::-1]


def serves_as_well(seats: tuple[Seat, ...], best: tuple[Seat, ...], sizes: tuple[int, ...], cache: RenderCache) -> bool:
    """Whether the first order of blocks refuses no job that the second starts, and pairs none across more switches."""
    # Nodes come and go far more often than racks do.
    base, crossings = sizes[0], cache(_crossings)
    paths, best_paths = (tuple(path for _, path in one) for one in (seats, best))
    for width in (size // base for size in sizes[1:]):
        if any(map(int.__gt__, crossings(paths, width), crossings(best_paths, width))):
            return False
    rules = [BlockRules(sizes, [count for count, _ in one]) for one in (seats, best)]
    # The room changes only where a job needs one more block of the size below its own.
    size, total = base + 1, sum(count for count, _ in best)
    while size <= total:
        _, part, most = rules[0].limits(size)
        last = part * most * base
        room, best_room = (min(max(one.room(size)), last) for one in rules)
        if room < best_room >= size:
            return False
        size = last + 1
    return True


def _crossings(paths: tuple[SwitchPath, ...], width: int) -> list[int]:
    """For each tier, how often an aligned run of that many blocks goes from one switch to another."""
    tiers = max(map(len, paths))
    runs = [{path for path in paths[start : start + width] if path} for start in range(0, len(paths), width)]
    return [sum(len({path[: tier + 1][-1] for path in run}) - 1 for run in runs if run) for tier in range(tiers)]
