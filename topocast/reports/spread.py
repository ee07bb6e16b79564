"""How far a job is scattered, beside how compact a job of its size can be on this cluster."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from msgspec import UNSET, Struct, UnsetType

from pipeline.model.problems import Problem
from pipeline.model.topology import DOMAIN_LABEL, Topology
from pipeline.model.workload import Job, Scheduler
from stages.sink.kubernetes.values import TIER_PREFIX
from topocast.reports.levels import DOMAIN, LEAF, Levels, group_by_level, places_of, tier
from topocast.reports.outline import naturally
from topocast.reports.starting import Wait


class Span(Struct, frozen=True):
    """How many groups of a level the job is in, and the fewest that could hold it if the cluster were empty."""

    spans: int
    best: int


class Stragglers(Struct, frozen=True):
    """The job's nodes in a group that it could have done without."""

    level: str
    name: str
    nodes: Sequence[str]


class JobSummary(Struct, frozen=True):
    job: str
    name: str
    owner: str
    nodes: int
    levels: Mapping[str, Span]
    problems: Sequence[Problem]
    unplaced: Sequence[str]

    @property
    def excess(self) -> int:
        return sum(span.spans - span.best for span in self.levels.values())


class SpreadReport(JobSummary, frozen=True):
    """The JSON of `topocast spread` for one job. Switches go by their IDs."""

    # By level, the job's nodes in each group, fullest first.
    groups: Levels
    stragglers: Sequence[Stragglers]
    advice: Sequence[str]
    # For a job that has not started: whether the topology is why, and what would let it start.
    pending: Wait | UnsetType = UNSET


class JobList(Struct, frozen=True):
    """The running jobs, worst first."""

    jobs: Sequence[JobSummary]


class Spread:
    """Indexes the topology once, so that each job costs only its own size."""

    def __init__(self, topology: Topology, blocks: Iterable[int] = ()) -> None:
        """`blocks` has the size of each of Slurm's base blocks, which is what a segment must fit in."""
        self.topology, self._blocks = topology, sorted(blocks, reverse=True)
        levels = group_by_level(topology.places)
        self._sizes = {level: sorted(map(len, groups.values()), reverse=True) for level, groups in levels.items()}
        self._totals = {level: list(accumulate(sizes)) for level, sizes in self._sizes.items()}
        self._faults = [problem for problem in topology.problems if problem.severity == "fault"]
        self._faults_of_node: dict[str, list[int]] = {}
        # By level and switch: each fault there, and the level that a job must span for its traffic to meet it.
        self._faults_of_switch: dict[tuple[str, str], list[tuple[int, str | None]]] = {}
        self._index_faults()

    def _index_faults(self) -> None:
        topology = self.topology
        groups_of: dict[str, set[tuple[int, str]]] = {}
        for number, group in {entry for place in topology.places for entry in enumerate(place.path)}:
            for switch in topology.groups.get(group, (group,)):
                groups_of.setdefault(switch, set()).add((number, group))
        for index, fault in enumerate(self._faults):
            for name in fault.nodes:
                self._faults_of_node.setdefault(name, []).append(index)
            ends = {entry for switch in fault.switches for entry in groups_of.get(switch, ())}
            # A fault that names a host is on that host's cable, and the other nodes of its leaf do not share it.
            if fault.nodes or fault.kind == "unnamed-adapter" or not ends:
                continue
            lowest, highest = min(ends)[0], max(ends)[0]
            spanned = None if lowest == 0 else tier(lowest if highest > lowest else lowest - 1)
            for number, group in ends:
                if number == lowest:
                    self._faults_of_switch.setdefault((tier(number), group), []).append((index, spanned))

    def ranked(self, jobs: Iterable[Job]) -> JobList:
        summaries = [self._summary(job, group_by_level(places_of(self.topology, job.nodes))) for job in jobs]
        summaries.sort(key=lambda one: (-one.excess, -len(one.problems), -one.nodes, naturally(one.job)))
        return JobList(summaries)

    def report(self, job: Job, schedulers: Sequence[Scheduler]) -> SpreadReport:
        groups = {
            level: dict(sorted(found.items(), key=lambda group: (-len(group[1]), naturally(group[0]))))
            for level, found in group_by_level(places_of(self.topology, job.nodes)).items()
        }
        summary = self._summary(job, groups)
        levels, stragglers, named = summary.levels, [], set[str]()
        for level, span in levels.items():
            for name, nodes in list(groups[level].items())[span.best :]:
                if not named.issuperset(nodes):
                    stragglers.append(Stragglers(level, name, nodes))
                    named.update(nodes)
        advice = [
            *(self._slurm_advice(summary) if "slurm" in schedulers else ()),
            *(_kubernetes_advice(levels) if "kubernetes" in schedulers else ()),
        ]
        return SpreadReport(
            job.id, job.name, job.owner, summary.nodes, levels, summary.problems, summary.unplaced,
            groups, stragglers, advice,
        )  # fmt: skip

    def _summary(self, job: Job, groups: Levels) -> JobSummary:
        levels = {
            level: Span(len(found), bisect_left(self._totals[level], sum(map(len, found.values()))) + 1)
            for level, found in groups.items()
        }
        faults = {index for name in job.nodes for index in self._faults_of_node.get(name, ())}
        faults.update(
            index
            for level, found in groups.items()
            for group in found
            for index, spanned in self._faults_of_switch.get((level, group), ())
            if spanned is None or levels[spanned].spans > 1
        )
        unplaced = [name for name in job.nodes if name not in self.topology.nodes]
        problems = [self._faults[index] for index in sorted(faults)]
        return JobSummary(job.id, job.name, job.owner, len(job.nodes), levels, problems, unplaced)

    def _slurm_advice(self, job: JobSummary) -> Iterable[str]:
        domain, leaf = job.levels.get(DOMAIN), job.levels.get(LEAF)
        if domain and domain.spans > domain.best:
            sizes = self._blocks or self._sizes[DOMAIN]
            # Slurm wants a job to be whole segments, and may put each in another domain.
            for size in range(min(job.nodes, sizes[0]), 1, -1):
                count, rest = divmod(job.nodes, size)
                if not rest and count < domain.spans and sum(room // size for room in sizes) >= count:
                    yield f"sbatch --segment={size} (with topology/block)"
                    break
        if leaf and leaf.spans > leaf.best:
            yield f"sbatch --switches={leaf.best} (with topology/tree)"


def _kubernetes_advice(levels: Mapping[str, Span]) -> Iterable[str]:
    if scattered := [level for level, span in levels.items() if span.spans > span.best]:
        level = scattered[0]
        key = DOMAIN_LABEL if level == DOMAIN else TIER_PREFIX + level.removeprefix("tier-")
        strength = "required" if levels[level].best == 1 else "preferred"
        yield f"kueue.x-k8s.io/podset-{strength}-topology: {key} (Kueue, on the pod template)"
        yield (
            f"kai.scheduler/topology-{strength}-placement: {key} and kai.scheduler/topology: NAME "
            "(KAI, on the job; NAME is one of kubectl get topologies.kai.scheduler)"
        )
        yield f"a {strength} podAffinity with topologyKey: {key} (the default scheduler)"
