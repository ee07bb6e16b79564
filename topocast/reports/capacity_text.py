"""`topocast capacity`, for people."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.model.workload import BUSY, SCHEDULER_NAMES
from pipeline.text import counted, one_line
from topocast.reports.capacity import Capacity, CapacityReport, Counts, Miss, SegmentReport
from topocast.reports.levels import DOMAIN, LEAF, group_name, level_noun
from topocast.reports.outline import host_list
from topocast.reports.terminal import Line, can_draw_lines, heading, is_terminal, table

_BAR_WIDTH = 18


def capacity_lines(capacity: Capacity, report: CapacityReport, fit: int | None) -> Iterator[Line]:
    total, segments = report.total, report.segments
    counts = f"{counted(total.nodes, 'node')}, {total.healthy:,} healthy, {total.free:,} free"
    yield [(f"{SCHEDULER_NAMES[report.scheduler]}: {counts}", "bold")]
    if fit:
        yield from _fit_lines(capacity, report, fit)
    else:
        for level, groups in {DOMAIN: report.domains, LEAF: report.leaves, **report.tiers}.items():
            yield from _level_lines(capacity, report, level, groups) if groups else ()
    yield ""
    for level in (DOMAIN, LEAF):
        if level in report.largest:
            yield f"The largest job that fits in one {level_noun(level)} has {counted(report.largest[level], 'node')}."
    if isinstance(segments, SegmentReport):
        yield (
            f"There is room for {counted(segments.whole, 'segment')} of {segments.size:,}, each in one "
            f"{level_noun(segments.level)}, which leaves {counted(segments.stranded, 'free node')} stranded."
        )
    if report.unplaced:
        yield [(f"Not counted, as they have no place in the topology: {host_list(report.unplaced)}", "yellow")]


def _level_lines(
    capacity: Capacity, report: CapacityReport, level: str, groups: Mapping[str, Counts]
) -> Iterator[Line]:
    segments, faulty = report.segments, set(report.faulty)
    in_segments = segments.groups if isinstance(segments, SegmentReport) and segments.level == level else {}
    rows = [[level_noun(level).upper(), "NODES", "HEALTHY", "FREE", *(["SEGMENTS", "STRANDED"] if in_segments else [])]]
    notes: list[list[tuple[str, str]]] = [[]]
    for name, counts in groups.items():
        more = (in_segments[name].whole, in_segments[name].stranded) if in_segments else ()
        numbers = (counts.nodes, counts.healthy, counts.free, *more)
        rows.append([group_name(capacity.topology, level, name), *(f"{number:,}" for number in numbers)])
        nodes = capacity.levels[level][name] if level in (DOMAIN, LEAF) else []
        obstacles = {what: names for what, names in capacity.obstacles(nodes).items() if what != BUSY}
        texts = (_obstacles(obstacles), "yellow"), (_faults(faulty, nodes), "red")
        notes.append([*(_bar(counts) if is_terminal() else ()), *((f"  {t}", style) for t, style in texts if t)])
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    yield ""
    for row, note in zip(rows, notes, strict=True):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        yield [("  ".join(cells), "bold" if row is rows[0] else ""), *note]


def _bar(counts: Counts) -> list[tuple[str, str]]:
    """Free, taken and unhealthy nodes. Rounding never hides one of the three."""
    parts = [counts.free, counts.healthy - counts.free, counts.nodes - counts.healthy]
    cells = [max(part * _BAR_WIDTH // counts.nodes, bool(part)) for part in parts]
    cells[cells.index(max(cells))] += _BAR_WIDTH - sum(cells)
    signs = zip("█░x" if can_draw_lines() else "#.x", cells, ("green", "dim", "red"), strict=True)
    return [("  ", ""), *((sign * width, style) for sign, width, style in signs)]


def _obstacles(obstacles: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{one_line(what)}: {host_list(names)}" for what, names in obstacles.items())


def _faults(faulty: set[str], nodes: Sequence[str]) -> str:
    return f"cabling fault: {host_list(found)}" if (found := faulty.intersection(nodes)) else ""


def _fit_lines(capacity: Capacity, report: CapacityReport, size: int) -> Iterator[Line]:
    job, faulty = f"A job of {counted(size, 'node')}", set(report.faulty)
    if report.fits:
        yield from heading(f"{job} fits here now, tightest first")
        rows = [
            (
                level_noun(fit.level),
                group_name(capacity.topology, fit.level, fit.name),
                f"{fit.free:,} free",
                _faults(faulty, capacity.levels.get(fit.level, {}).get(fit.name, ())),
            )
            for fit in report.fits
        ]
        yield from table(rows, indent="  ")
    else:
        yield from heading(f"{job} fits nowhere now")
    if report.misses or report.waits:
        yield ""
    yield from (wait.reason for wait in report.waits.values())
    for miss in report.misses:
        yield _miss_line(capacity, miss, size)


def _miss_line(capacity: Capacity, miss: Miss, size: int) -> str:
    noun, name = level_noun(miss.level), group_name(capacity.topology, miss.level, miss.name)
    if miss.nodes < size:
        return f"No {noun} is that large: the largest has {max(map(len, capacity.levels[miss.level].values())):,}."
    why = f" ({_obstacles(miss.obstacles)})" if miss.obstacles else ""
    return f"No {noun} has room. The nearest is {name}, which is {size - miss.free:,} short{why}."
