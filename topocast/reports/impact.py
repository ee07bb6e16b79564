"""What a change of topology means for jobs, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.slurm_conf import with_includes
from pipeline.errors import InputError
from pipeline.model.changes import Changes, Move, compare_by_members, place_of, tiers_in
from pipeline.model.hostlist import compress
from pipeline.model.topology import Node, Place, Topology
from pipeline.model.workload import Trial, effects
from pipeline.text import counted, one_line
from stages.discovery.providers.files.topology_file import sections_of
from stages.discovery.providers.files.topology_file.places import places_in
from topocast.reports.outline import host_list
from topocast.reports.terminal import Line

_MOVES_SHOWN = 20
_NAMES_WIDTH = 200


def move_lines(changes: Changes, new: Topology) -> Iterator[Line]:
    """A line for the nodes that moved alike. Where the new groups have other names, it says whom they are with now."""
    moved = {move.node for move in changes.moved}
    known = {name for move in changes.moved for name in (*move.before.path, move.before.domain) if name}
    alike: dict[tuple[Place, Place], list[Move]] = {}
    for move in changes.moved:
        alike.setdefault((move.before.place, move.after.place), []).append(move)
    for (_, place), moves in alike.items():
        is_renamed = known.isdisjoint((*place.path, place.domain))
        company = _names([name for name in new.places[place] if name not in moved]) if is_renamed else ""
        way = " -> ".join(place_of(node, new.switch_names) for node in (moves[0].before, moves[0].after))
        note = f" (with {company})" if company else ""
        yield [(one_line(f"~ {compress(move.node for move in moves)}: {way}{note}"), "yellow")]


class SlurmFile(Struct, frozen=True):
    """What a topology file tells Slurm."""

    topology: Topology
    # Also the nodes under `no-topology`, which `topology` lacks.
    listed: frozenset[str]
    # For each block topology, its sizes, and its blocks in order.
    sizes: Sequence[Sequence[int]]
    order: Sequence[str]
    # The number of nodes below each root, largest first.
    trees: Sequence[int]

    @classmethod
    def read(cls, data: bytes, name: str) -> "SlurmFile":
        sections = sections_of(data, name)
        found = places_in(sections)
        nodes = {
            node: Node(node, path=found.paths.get(node, ()), domain=found.blocks.get(node, (None,))[0])
            for node in found.paths.keys() | found.blocks.keys()
        }
        return cls(
            Topology(nodes),
            frozenset(found.listed),
            [section.sizes for section in sections if section.blocks],
            [block.name for section in sections for block in section.blocks],
            sorted(Counter(path[-1] for path in found.paths.values()).values(), reverse=True),
        )


def file_lines(target: str, before: bytes, after: bytes, path: Path | None, trials: Sequence[Trial]) -> Iterator[Line]:
    """How a new topology file differs from the present one, for Slurm."""
    try:
        before = with_includes(before, path).encode() if path else before
        old, new = SlurmFile.read(before, target), SlurmFile.read(after, target)
    except InputError as error:
        yield one_line(f"{target} cannot be compared with what would replace it: {error}")
        return
    changes = compare_by_members(old.topology, new.topology, skip_extra_tiers=True)
    told = [*(sentence for sentence, _ in effects(trials)), *_effects(old, new), *_effects_of_blocks(changes, old, new)]
    yield [(one_line(f"Against {target}: {changes}."), "bold")]
    yield from impact_lines(changes, new.topology, told)


def by_members(changes: Changes, new: Topology) -> Changes:
    """The changes that led to `new`, without the moves that only give a group another name."""
    added = set(changes.added)
    old = {name: node for name, node in new.nodes.items() if name not in added}
    old |= {move.node: move.before for move in changes.moved}
    return replace(changes, moved=compare_by_members(Topology(old), new).moved)


def impact_lines(changes: Changes, new: Topology, others: Sequence[str] = ()) -> Iterator[Line]:
    moves = list(move_lines(changes, new))
    yield from moves[:_MOVES_SHOWN]
    if len(moves) > _MOVES_SHOWN:
        yield f"and {counted(len(moves) - _MOVES_SHOWN, 'more move')}"
    told = [*_general_effects(changes), *others] or ["Every node keeps its neighbours, so jobs are placed as before."]
    yield "For jobs:"
    yield from (one_line(f"  {effect}") for effect in told)


def _general_effects(changes: Changes) -> Iterator[str]:
    if moved := [move.node for move in changes.moved]:
        yield f"New jobs get {_names(moved)} with different neighbours than before. Running jobs stay where they are."
    if changes.added:
        yield f"Jobs can now get {_names(changes.added)} close to their other nodes."
    if changes.removed:
        yield f"Jobs can no longer get {_names(changes.removed)} close to their other nodes."


def _effects(old: SlurmFile, new: SlurmFile) -> Iterator[str]:
    if dropped := old.listed - new.listed:
        yield f"The file no longer lists {_names(sorted(dropped))}. If Slurm still has them, jobs of several nodes " + (
            "cannot use them."
            if new.trees
            else "can use them only if a partition or constraint confines the job to them."
        )
    if parked := new.listed - old.listed - new.topology.nodes.keys():
        yield f"The file now lists {_names(sorted(parked))} under no-topology, so jobs of several nodes can use them."
    if old.trees and new.trees and len(new.trees) != len(old.trees):
        yield (
            f"No job can span two trees. There would be {len(new.trees):,} in place of {len(old.trees):,}, and the "
            f"largest would have {counted(new.trees[0], 'node')} in place of {old.trees[0]:,}."
        )
    if old.trees and new.trees and (tiers := tiers_in(new.topology)) != tiers_in(old.topology):
        yield f"Slurm would pack jobs by {counted(tiers, 'tier')} of switches in place of {tiers_in(old.topology)}."
    for noun, was, now in zip(("on one leaf", "in one block"), _largest(old), _largest(new), strict=True):
        if was and now and was != now:
            yield f"The largest job that fits {noun} goes from {was:,} to {counted(now, 'node')}."


def _effects_of_blocks(changes: Changes, old: SlurmFile, new: SlurmFile) -> Iterator[str]:
    if (bool(old.trees), bool(old.order)) != (bool(new.trees), bool(new.order)):
        yield f"Slurm would place jobs by {_placed_by(new)} in place of {_placed_by(old)}."
    elif old.sizes != new.sizes:
        was_sizes, now_sizes = (
            "; ".join(",".join(map(str, sizes)) or "unset" for sizes in f.sizes) for f in (old, new)
        )
        yield f"The block sizes go from {was_sizes} to {now_sizes}, which changes how many blocks a job may span."
    elif any(len(sizes) != 1 for sizes in new.sizes) and _positions_differ(changes, old, new):
        yield "Blocks change their position in the file, so a job of several blocks may get other ones together."


def _largest(file: SlurmFile) -> tuple[int, int]:
    nodes = file.topology.nodes.values()
    leaves, blocks = Counter(node.path for node in nodes if node.path), Counter(n.domain for n in nodes if n.domain)
    return max(leaves.values(), default=0), max(blocks.values(), default=0)


def _placed_by(file: SlurmFile) -> str:
    return (
        " and ".join(noun for noun, has in (("switches", file.trees), ("blocks", file.order)) if has) or "no topology"
    )


def _positions_differ(changes: Changes, old: SlurmFile, new: SlurmFile) -> bool:
    stayed = (old.topology.nodes.keys() & new.topology.nodes.keys()) - {move.node for move in changes.moved}

    def positions(file: SlurmFile) -> dict[str, int | None]:
        index = {block: position for position, block in enumerate(file.order)}
        return {node: index.get(file.topology.nodes[node].domain or "") for node in stayed}

    return positions(old) != positions(new)


def _names(names: Sequence[str]) -> str:
    text = host_list(names) if names else ""
    return text if len(text) <= _NAMES_WIDTH else f"{counted(len(names), 'node')} ({names[0]}, {names[1]}, ...)"
