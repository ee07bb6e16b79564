"""The order of domains in a block topology. Slurm makes its larger blocks from neighbours in the file."""

from collections import defaultdict
from collections.abc import Sequence

from pipeline.model.facet import SwitchPath
from stages.sink.slurm.placement import BlockRules

# Domains that are to stand together. Their number is a power of two.
Run = list[str]
# A domain's name, the switches above it, and its nodes in number.
Rack = tuple[str, SwitchPath, int]
# A block's nodes in number, and the switches above them.
Seat = tuple[int, SwitchPath]


def is_short(rack: Rack, base: int) -> bool:
    """One that lacks over a quarter of its nodes would spoil a run of whole ones, so it comes after them."""
    return rack[2] * 4 < base * 3


def packed(racks: Sequence[Rack], base: int) -> list[str]:
    """Domains that share a switch fill aligned runs, the fullest together, and those left over pair up."""
    rank = {name: position for position, (name, _, _) in enumerate(racks)}
    paths, sizes = {name: path for name, path, _ in racks}, {name: size for name, _, size in racks}

    def runs_below(names: list[str], depth: int) -> list[Run]:
        branches: defaultdict[str, list[str]] = defaultdict(list)
        runs: list[Run] = []
        for name in names:
            if len(path := paths[name]) > depth:
                branches[path[-1 - depth]].append(name)
            else:
                runs.append([name])
        for branch in branches.values():
            runs += runs_below(branch, depth + 1)
        return paired(runs)

    def turn(run: Run) -> tuple[int, int]:
        # Of equal runs Slurm takes the last, so one made of leftovers must not be that.
        return -len({switch for name in run for switch in paths[name]}), rank[run[0]]

    def paired(runs: list[Run]) -> list[Run]:
        by_width: defaultdict[int, list[Run]] = defaultdict(list)
        for run in runs:
            by_width[len(run)].append(run)
        left: list[Run] = []
        while by_width:
            alike = by_width.pop(width := min(by_width))
            alike.sort(key=lambda run: (-sum(map(sizes.__getitem__, run)), turn(run)))
            left += alike[len(alike) // 2 * 2 :]
            for pair in zip(alike[::2], alike[1::2], strict=False):
                first, second = sorted(pair, key=turn)
                by_width[width * 2].append(first + second)
        return left[::-1]

    whole = runs_below([rack[0] for rack in racks if not is_short(rack, base)], 0)
    short = sorted((rack[0] for rack in racks if is_short(rack, base)), key=lambda name: -sizes[name])
    return [*(name for run in whole for name in run), *short]


def serves_as_well(seats: tuple[Seat, ...], best: tuple[Seat, ...], sizes: tuple[int, ...]) -> bool:
    """Whether the first order of blocks refuses no job that the second starts, and pairs none across more switches."""
    base = sizes[0]
    for width in (size // base for size in sizes[1:]):
        if any(map(int.__gt__, _crossings(seats, width), _crossings(best, width))):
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


def _crossings(seats: Sequence[Seat], width: int) -> list[int]:
    """For each tier, how often an aligned run of that many blocks goes from one switch to another."""
    tiers = max(len(path) for _, path in seats)
    runs = [{path for _, path in seats[start : start + width] if path} for start in range(0, len(seats), width)]
    return [sum(len({path[: tier + 1][-1] for path in run}) - 1 for run in runs if run) for tier in range(tiers)]
