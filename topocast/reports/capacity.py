"""Where a job fits: the topology's groups, counted by what the scheduler says of each node."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import UNSET, Struct, UnsetType

from pipeline.model.topology import Topology
from pipeline.model.workload import SCHEDULER_NAMES, NodeState, Pending, Scheduler
from topocast.reports.levels import DOMAIN, LEAF, PARTITION, Levels, group_by_level, places_of
from topocast.reports.outline import naturally
from topocast.reports.starting import SlurmView, Wait


class Counts(Struct, frozen=True):
    nodes: int
    healthy: int
    free: int


class Fit(Struct, frozen=True):
    level: str
    name: str
    free: int


class Miss(Fit, frozen=True):
    """The group of a level that comes closest. `obstacles` lists its other nodes by what keeps them from the job."""

    nodes: int
    obstacles: Mapping[str, Sequence[str]]


class Segments(Struct, frozen=True):
    """`stranded` counts the free nodes that make no whole segment."""

    whole: int
    stranded: int


class SegmentReport(Segments, frozen=True):
    size: int
    level: str
    groups: Mapping[str, Segments]


class CapacityReport(Struct, frozen=True, kw_only=True, rename="camel"):
    """The JSON of `topocast capacity`. Switches go by their IDs."""

    scheduler: Scheduler
    total: Counts
    domains: Mapping[str, Counts]
    leaves: Mapping[str, Counts]
    # By level, the switches above the leaves.
    tiers: Mapping[str, Mapping[str, Counts]]
    # By level, the most free nodes that one group has.
    largest: Mapping[str, int]
    fits: Sequence[Fit]
    misses: Sequence[Miss]
    # By partition, why Slurm would not start the job there now.
    waits: Mapping[str, Wait] = {}
    segments: SegmentReport | UnsetType = UNSET
    # The nodes that have a cabling fault. The scheduler still uses them, so they count like any other.
    faulty: Sequence[str]
    # The scheduler's nodes that are in no group.
    unplaced: Sequence[str]
    switch_names: Mapping[str, str]


class Capacity:
    """If `states` is `narrowed` to a part of the cluster, the topology's other nodes are left out."""

    def __init__(
        self,
        topology: Topology,
        scheduler: Scheduler,
        states: Mapping[str, NodeState],
        *,
        narrowed: bool = False,
        slurm: SlurmView | None = None,
    ) -> None:
        self.topology, self._scheduler, self._slurm = topology, scheduler, slurm
        self._unplaced = sorted(states.keys() - topology.nodes.keys())
        absent = NodeState(False, f"not in {SCHEDULER_NAMES[scheduler]}")
        self._states = {name: states.get(name, absent) for name in topology.nodes if name in states or not narrowed}
        self._healthy = {name for name, state in self._states.items() if state.healthy}
        self._free = {name for name, state in self._states.items() if not state.obstacle}
        self.levels: Levels = {
            level: {name: groups[name] for name in sorted(groups, key=naturally)}
            for level, groups in group_by_level(places_of(topology, self._states)).items()
        }

    def report(self, fit: int | None = None, segment: int | None = None) -> CapacityReport:
        counts = {
            level: {name: self._count(nodes) for name, nodes in groups.items()} for level, groups in self.levels.items()
        }
        fits, misses = self._search(fit, segment) if fit else ([], [])
        waits = self._slurm.waits(Pending("", fit, (), segment or 0)) if fit and self._slurm else {}
        return CapacityReport(
            scheduler=self._scheduler,
            total=self._count(list(self._states)),
            domains=counts.get(DOMAIN, {}),
            leaves=counts.get(LEAF, {}),
            tiers={level: groups for level, groups in counts.items() if level not in (DOMAIN, LEAF)},
            largest={level: max(one.free for one in groups.values()) for level, groups in counts.items()},
            fits=self._by_slurm(fits, waits) if waits else fits,
            misses=misses,
            waits={name: wait for name, wait in waits.items() if wait},
            segments=self._segments(segment) if segment and counts else UNSET,
            faulty=self._faulty(),
            unplaced=self._unplaced,
            switch_names=self.topology.switch_names,
        )

    def _faulty(self) -> list[str]:
        faults = (problem for problem in self.topology.problems if problem.severity == "fault")
        return sorted({name for fault in faults for name in fault.nodes} & self._states.keys())

    def _by_slurm(self, fits: list[Fit], waits: Mapping[str, Wait | None]) -> list[Fit]:
        """Slurm has the last word. It may go by a topology that differs from the hardware, or by none."""
        starting = [name for name, wait in waits.items() if not wait]
        return fits if fits and starting else [Fit(PARTITION, name, self._free_in(name)) for name in starting]

    def obstacles(self, nodes: Iterable[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in sorted(nodes):
            if obstacle := self._states[name].obstacle:
                found.setdefault(obstacle, []).append(name)
        return found

    def _count(self, nodes: Sequence[str]) -> Counts:
        return Counts(len(nodes), len(self._healthy.intersection(nodes)), len(self._free.intersection(nodes)))

    def _search(self, size: int, segment: int | None) -> tuple[list[Fit], list[Miss]]:
        """Domains and leaves are always tried. A higher tier is tried only while nothing narrower has room."""
        fits: list[Fit] = []
        misses = []

        def usable(nodes: Sequence[str]) -> int:
            return self._whole_segments(nodes, segment) * segment if segment else len(self._free.intersection(nodes))

        for level, groups in self.levels.items():
            if fits and level != LEAF:
                break
            room = [Fit(level, name, usable(nodes)) for name, nodes in groups.items()]
            if found := sorted((one for one in room if one.free >= size), key=lambda one: one.free):
                fits += found
            else:
                # A group that is too small will never do, however many of its nodes are free.
                best = max(room, key=lambda one: (len(groups[one.name]) >= size, one.free))
                nodes = groups[best.name]
                misses.append(Miss(level, best.name, best.free, len(nodes), self.obstacles(nodes)))
        return fits, misses

    def _free_in(self, partition: str) -> int:
        assert self._slurm
        states, hosts = self._slurm.states, self._slurm.partitions[partition].nodes
        return sum(not states[host].obstacle for host in hosts if host in states)

    @cached_property
    def _units(self) -> list[dict[str, int]]:
        """Each node's base block, and then its narrowest group. A segment lies in the first that can hold one."""
        kinds = (self._slurm.blocks() if self._slurm else [], next(iter(self.levels.values()), {}).values())
        return [{node: number for number, nodes in enumerate(units) for node in nodes} for units in kinds]

    @cached_property
    def _largest_block(self) -> int:
        return max(Counter(self._units[0].values()).values(), default=0)

    def _whole_segments(self, nodes: Sequence[str], size: int) -> int:
        unit_of = self._units[size > self._largest_block]
        in_units = Counter(unit_of[node] for node in self._free.intersection(nodes) if node in unit_of)
        return sum(count // size for count in in_units.values())

    def _segments(self, size: int) -> SegmentReport:
        level, members = next(iter(self.levels.items()))
        groups = {}
        for name, nodes in members.items():
            whole = self._whole_segments(nodes, size)
            groups[name] = Segments(whole, len(self._free.intersection(nodes)) - whole * size)
        whole, stranded = sum(one.whole for one in groups.values()), sum(one.stranded for one in groups.values())
        return SegmentReport(whole, stranded, size, level, groups)
