"""Places jobs of many sizes on each idle partition, by the old file and the new, and measures them by the hardware."""

from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise

from msgspec import Struct

from pipeline.formats.slurm_topology import DEFAULT_TOPOLOGY, Section, default_of
from pipeline.model.hostlist import expand
from pipeline.model.topology import NO_TOPOLOGY, Place, Topology
from pipeline.model.workload import Partition, Trial
from pipeline.text import counted
from stages.sink.slurm.placement import BlockPlacer, FlatPlacer, Placer, TreePlacer, placer
from stages.sink.slurm.tree import UNDISCOVERED

REFUSED = "refused"
# Every size up to this one is tried. Beyond it, each is this much larger than the last.
_EVERY_SIZE = 144
_STEP = 1.25
_NOWHERE = Place((UNDISCOVERED,))


class Reach(Struct, frozen=True):
    """How much of the real hardware a job is spread over."""

    domains: int
    leaves: int
    # The lowest tier at which its nodes meet.
    tier: int

    def is_wider(self, other: "Reach") -> bool:
        pairs = ((self.domains, other.domains), (self.leaves, other.leaves), (self.tier, other.tier))
        return self != other and all(own >= theirs for own, theirs in pairs)

    def __str__(self) -> str:
        parts = [counted(self.domains, "domain")] if self.domains else []
        parts += [f"{self.leaves:,} {'leaf' if self.leaves == 1 else 'leaves'}"] if self.leaves else []
        return ", ".join([*parts, *([f"joined at tier {self.tier}"] if self.tier else [])]) or "starts"


def section_for(partition: Partition, sections: Sequence[Section]) -> Section | None:
    named = next((section for section in sections if section.name == partition.topology), None)
    return named or (default_of(sections) if sections else None)


def nodes_in(section: Section | None) -> set[str]:
    units = (*section.switches, *section.blocks) if section else ()
    return set(expand([unit.nodes for unit in units if unit.nodes], limit=1 << 30))


def run_trials(
    before: Sequence[Section],
    after: Sequence[Section],
    own: Container[str],
    partitions: Mapping[str, Partition],
    topology: Topology,
    *,
    lets_go: bool,
) -> list[Trial]:
    """With no `partitions`, the nodes of each topology stand for one. With `lets_go`, nodes may have left."""
    if not any(section.switches or section.blocks for section in before):
        return []
    known, trials = frozenset[str]().union(*(one.nodes for one in partitions.values())), list[Trial]()
    for name, partition in (partitions or _stand_ins(before, after)).items():
        old, new = section_for(partition, before), section_for(partition, after)
        if not old or not new or (old.switches, old.blocks, old.sizes) == (new.switches, new.blocks, new.sizes):
            continue
        nodes = partition.nodes - _lost(old, new, topology, known) if lets_go else partition.nodes
        is_true = new.name in own and (lets_go or nodes.isdisjoint((nodes_in(old) - _parked(old)) & _parked(new)))
        comparison = _Comparison(name, placer(old, nodes), placer(new, nodes), topology, follows_hardware=is_true)
        trials += comparison.trials(partition.max_nodes)
    return trials


def _parked(section: Section) -> set[str]:
    return set(expand([unit.nodes or "" for unit in section.switches if unit.name.startswith(NO_TOPOLOGY)]))


def _stand_ins(before: Sequence[Section], after: Sequence[Section]) -> dict[str, Partition]:
    partitions = {}
    for section in after:
        old = next((one for one in before if one.name == section.name), None)
        # The one topology of a topology.conf goes on under whatever name the default has now.
        old = old or (before[0] if len(before) == 1 and section is default_of(after) else None)
        name = "all" if section.name == DEFAULT_TOPOLOGY else section.name
        if old or len(before) == 1:
            partitions[name] = Partition(frozenset(nodes_in(old) | nodes_in(section)), section.name)
    return partitions


def _lost(old: Section, new: Section, topology: Topology, known: frozenset[str]) -> set[str]:
    """The nodes that the hardware has taken out of the file, which no parameter is to blame for."""
    nodes, places = topology.nodes, topology.places

    def is_in_rack(host: str) -> bool:
        return host in nodes and bool(nodes[host].domain) and len(places[nodes[host].place]) > 1

    dropped = nodes_in(old) - nodes_in(new)
    if old.blocks:
        return {host for host in dropped if not is_in_rack(host)}
    return {host for host in dropped if host not in known and not (host in nodes and nodes[host].path)}


class _Comparison:
    def __init__(self, partition: str, old: Placer, new: Placer, topology: Topology, *, follows_hardware: bool) -> None:
        self._partition, self._old, self._new, self._topology = partition, old, new, topology
        self._minds_domains = isinstance(old, BlockPlacer) or isinstance(new, BlockPlacer)
        self._is_true_tree = follows_hardware and isinstance(old, TreePlacer) and isinstance(new, TreePlacer)
        self._places = cache(self._places_in)
        # Of a node that topocast has not placed, the old tree is the best that is known.
        leaves = zip(old.names, old.units, strict=True) if isinstance(old, TreePlacer) else ()
        self._unknown = {
            host: Place((UNDISCOVERED + leaf,))
            for leaf, hosts in leaves
            for host in hosts
            if host not in topology.nodes
        }

    def trials(self, most: int | None) -> list[Trial]:
        largest = min(max(self._old.usable, self._new.usable), most or 1 << 30)
        trials = {size: self._trial(size) for size in self._sizes(largest) if 0 < size <= largest}
        # Find the very size at which jobs begin or cease to be refused.
        gaps = list(pairwise(sorted(trials)))
        for low, high in gaps:
            fates = [(one.before == REFUSED, one.after == REFUSED) for one in (trials[low], trials[high])]
            if high - low > 1 and fates[0] != fates[1]:
                middle = (low + high) // 2
                trials[middle] = self._trial(middle)
                gaps += [(low, middle), (middle, high)]
        return [trials[size] for size in sorted(trials)]

    def _sizes(self, largest: int) -> Iterator[int]:
        yield from (*range(_EVERY_SIZE), largest)
        size = _EVERY_SIZE
        while size < largest:
            yield size
            size = int(size * _STEP)
        for one in (self._old, self._new):
            if isinstance(one, BlockPlacer):
                yield from ((one.rules.base << level) + more for level in range(16) for more in (0, 1))

    def _trial(self, size: int) -> Trial:
        before, after = self._reach(self._old, size), self._reach(self._new, size)
        effect, hurts = "", False
        if before and not after:
            effect, hurts = "would be refused", True
        elif after and not before:
            effect = "would start, and are refused now"
        # A tree that follows the hardware cannot do worse than another, except by how ties happen to fall.
        elif before and after and after.is_wider(before) and not self._is_true_tree:
            # Without a topology a job is compact only by chance.
            effect, hurts = "would be spread over more hardware", not isinstance(self._old, FlatPlacer)
        elif before and after and before.is_wider(after):
            effect = "would be spread over less hardware"
        if hurts and isinstance(self._new, BlockPlacer) and not isinstance(self._old, BlockPlacer):
            effect, hurts = f"{effect}, by the rules that blocks bring", False
        return Trial(self._partition, size, str(before or REFUSED), str(after or REFUSED), effect, hurts)

    def _reach(self, placer: Placer, size: int) -> Reach | None:
        if (taken := placer.take(size)) is None:
            return None
        places = {place for unit, number in taken.items() for at, place in self._places(placer, unit) if at < number}
        paths = {place.path for place in places if place.path}
        tiers = range(max(map(len, paths), default=0))
        tier = next((tier for tier in tiers if len({path[: tier + 1][-1] for path in paths}) == 1), len(tiers))
        domains = {place.domain for place in places if place.domain and self._minds_domains}
        return Reach(len(domains), len(paths), tier)

    def _places_in(self, placer: Placer, unit: int) -> list[tuple[int, Place]]:
        """Each place of a block's or leaf's nodes, after how many of them it first comes."""
        first: dict[Place, int] = {}
        for position, host in enumerate(placer.units[unit]):
            node = self._topology.nodes.get(host)
            first.setdefault(node.place if node else self._unknown.get(host, _NOWHERE), position)
        return [(position, place) for place, position in first.items()]
