"""The JSON of `GET /v1/snapshot` and `show --json`. Users save it, so fields may be added but never changed."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.model.changes import Changes, Move
from pipeline.model.hostlist import expand
from pipeline.model.problems import Problem
from pipeline.model.revision import Snapshot
from pipeline.model.topology import MAX_TIERS, Node, Topology, Unplaced
from pipeline.runtime.status import Board, State
from pipeline.text import counted, one_line
from stages.normalize.cabling.plans.model import PlanSummary
from stages.normalize.cabling.problem_list import ProblemList
from stages.normalize.cabling.rates import oversubscription
from topocast.reports.racks import homes_of

# People note above a saved file when and why they saved it.
_OPENING = re.compile(r"\s*+(?:(?:#|//).*+\s*+)*+(?=\{)").match
_REVISION_KEY = re.compile(r'"revision"\s*:')
# That many domains of one small size are another kind of machine, and no fault.
_A_KIND = 3


class Place(Struct, frozen=True, gc=False, kw_only=True, rename="camel"):
    """Where a node is. `path` holds switch IDs, closest first."""

    instance: str = ""
    path: Annotated[tuple[str, ...], Meta(max_length=2 * MAX_TIERS)]
    domain: str | None = None
    sub_domain: str | None = None
    # Present only while the node is placed from memory.
    unseen_since: float | UnsetType = UNSET

    @classmethod
    def of(cls, node: Node, unseen_since: float | UnsetType = UNSET) -> "Place":
        return cls(
            instance=node.instance,
            path=node.path,
            domain=node.domain,
            sub_domain=node.sub_domain,
            unseen_since=unseen_since,
        )

    def node(self) -> Node:
        return Node(self.instance, "", self.path, self.domain or None, self.sub_domain or None)


class Moved(Struct, frozen=True, gc=False, rename={"before": "from", "after": "to"}):
    """A node that has another path or domain."""

    node: str
    before: Place
    after: Place


class ChangeList(Struct, frozen=True):
    """The nodes that gained a place, lost it or moved. `counts` stay true where the lists are cut short."""

    added: Sequence[str] = ()
    removed: Sequence[str] = ()
    moved: Sequence[Moved] = ()
    counts: Mapping[str, int] = {}

    @classmethod
    def of(cls, changes: Changes, limit: int | None = None) -> "ChangeList":
        return cls(
            changes.added[:limit],
            changes.removed[:limit],
            [Moved(move.node, Place.of(move.before), Place.of(move.after)) for move in changes.moved[:limit]],
            {"added": len(changes.added), "removed": len(changes.removed), "moved": len(changes.moved)},
        )

    def changes(self) -> Changes:
        moves = tuple(Move(one.node, one.before.node(), one.after.node()) for one in self.moved)
        return Changes(tuple(self.added), tuple(self.removed), moves)

    def summary(self) -> str:
        told = [f"{counted(count, 'node')} {verb}" for verb, count in self.counts.items() if count]
        return ", ".join(told) or "no node moved"


class Verdict(Struct, frozen=True, rename="camel"):
    """How the latest discovery ended. `change` is the ID of the one that is held."""

    state: State = "ok"
    error: str | None = None
    change: str | None = None
    # All that accepting it would publish.
    would_change: ChangeList | None = None

    @classmethod
    def of(cls, board: Board) -> "Verdict":
        health = board.discovery
        if not (hold := board.hold):
            return cls(health.state, health.error)
        return cls(health.state, health.error, health.change, ChangeList.of(hold.changes))

    def about(self, node: str) -> "Verdict":
        if not (held := self.would_change):
            return self
        added, removed = ((node,) if node in names else () for names in (held.added, held.removed))
        moved = tuple(move for move in held.changes().moved if move.node == node)
        return replace(self, would_change=ChangeList.of(Changes(added, removed, moved)))


class DomainSize(Struct, frozen=True):
    """A domain's number of nodes, and how many it lacks of the usual size."""

    nodes: int
    missing: int = 0


class OtherSwitch(Struct, frozen=True, rename="camel"):
    """A real switch that is on no node's path, with the nodes that are cabled to it."""

    description: str
    nodes: Sequence[str]
    # Whether it is on another fabric than the compute fabric, such as one for storage.
    other_fabric: bool


class SnapshotDocument(Struct, frozen=True, kw_only=True, rename="camel"):
    """The topology. Revision 0 means that nothing is published yet. Times are seconds since the epoch."""

    revision: int
    published: float | None = None
    trace_id: str | None = None
    discovery: Verdict = Verdict()
    nodes: Mapping[str, Place]
    unplaced: Mapping[str, str] = {}
    domains: Mapping[str, DomainSize] = {}
    switch_names: Mapping[str, str] = {}
    groups: Mapping[str, tuple[str, ...]] = {}
    descriptions: Mapping[str, str] = {}
    problems: Sequence[Problem] = ()
    changes: ChangeList = ChangeList()
    # By node, the overrides that apply to it.
    overridden: Mapping[str, Sequence[str]] = {}
    # For each group with uplinks whose cables are known, its bandwidth down divided by its bandwidth up.
    oversubscription: Mapping[str, float] = {}
    # Whether Slurm trees list the nodes that have no path, under `no-topology`.
    no_topology: bool = False
    # By node, the rack that it belongs in, where that is not its domain: the rack has split, or the node has no domain.
    homes: Mapping[str, str] = {}
    # By domain, or by rack for nodes that have none, the blocks that hold its nodes in Slurm's file.
    blocks: Mapping[str, Sequence[str]] = {}
    other_switches: Mapping[str, OtherSwitch] = {}
    plan: PlanSummary = PlanSummary()

    def topology(self) -> Topology:
        return Topology(
            {name: place.node() for name, place in self.nodes.items()},
            {name: Unplaced(reason) for name, reason in self.unplaced.items()},
            self.switch_names,
            no_topology=self.no_topology,
            groups=self.groups,
            problems=self.problems,
            descriptions=self.descriptions,
        )


class Sight(Struct, frozen=True):
    """A snapshot, and how the discovery after it ended."""

    snapshot: Snapshot
    verdict: Verdict = Verdict()
    # By ID, the operator's own names for switches, as the sinks have adopted them.
    names: Mapping[str, str] = {}
    # The name and host list of each block that the sinks have written.
    blocks: Sequence[tuple[str, str]] = ()

    @classmethod
    def of(cls, board: Board) -> "Sight":
        snapshot = board.snapshot or Snapshot(0, topology=board.unpublished)
        return cls(snapshot, Verdict.of(board), board.switch_names, board.blocks)

    @property
    def topology(self) -> Topology:
        """As people are shown it."""
        topology = self.snapshot.topology
        return replace(topology, switch_names={**topology.switch_names, **self.names}) if self.names else topology

    def document(self) -> SnapshotDocument:
        snapshot, topology = self.snapshot, self.topology
        described, homes = topology.descriptions, homes_of(topology)
        return SnapshotDocument(
            revision=snapshot.revision,
            published=snapshot.published or None,
            trace_id=snapshot.trace_id or None,
            discovery=self.verdict,
            nodes={
                name: Place.of(topology.nodes[name], topology.unseen.get(name, UNSET))
                for name in sorted(topology.nodes)
            },
            unplaced={name: topology.unplaced[name].reason for name in sorted(topology.unplaced)},
            domains=domain_sizes(Counter(node.domain for node in topology.nodes.values() if node.domain)),
            switch_names=topology.switch_names,
            groups=topology.groups,
            descriptions={s: described[s] for group in topology.groups.values() for s in group if described.get(s)},
            problems=list(topology.problems),
            no_topology=topology.no_topology,
            oversubscription=oversubscription(topology.cabled, topology.groups),
            changes=ChangeList.of(snapshot.changes),
            overridden={name: [one.name for one in fix.overrides] for name, fix in topology.corrections.items()},
            homes=homes,
            blocks=_blocks_by_domain(self.blocks, topology, homes),
            other_switches=_other_switches(topology),
            plan=topology.problems.found[1] if isinstance(topology.problems, ProblemList) else PlanSummary(),
        )


def _blocks_by_domain(
    blocks: Sequence[tuple[str, str]], topology: Topology, homes: Mapping[str, str]
) -> dict[str, list[str]]:
    """A block goes with most of its nodes."""
    found: dict[str, dict[str, None]] = {}
    for block, hosts in blocks:
        places = ((name, topology.nodes.get(name)) for name in expand(hosts))
        votes = Counter(filter(None, ((node and node.domain) or homes.get(name) for name, node in places)))
        for domain, _ in votes.most_common(1):
            found.setdefault(domain, {})[block] = None
    return {domain: list(names) for domain, names in found.items()}


def _other_switches(topology: Topology) -> dict[str, OtherSwitch]:
    on_paths = {switch for place in topology.places for switch in place.path}
    on_paths.update(*(topology.groups.get(group, ()) for group in list(on_paths)))
    return {
        switch: OtherSwitch(
            topology.descriptions.get(switch) or fabric.cabling.descriptions.get(switch, ""),
            sorted({fabric.node_of[host] for host in fabric.cabling.hosts.get(switch, ()) if host in fabric.node_of}),
            subnet in fabric.second,
        )
        for fabric in topology.cabled
        for switch, subnet in sorted(fabric.subnet.items())
        if switch not in on_paths and switch not in fabric.stand_ins
    }


def domain_sizes(sizes: Mapping[str, int]) -> dict[str, DomainSize]:
    """The usual size is the largest that a third of the nodes enjoy, so one overfull domain does not set it."""
    times, total = Counter(sizes.values()), sum(sizes.values())
    usual = covered = 0
    for usual in sorted(times, reverse=True):
        if (covered := covered + usual * times[usual]) * 3 >= total:
            break
    missing = {size: 0 if size * 2 <= usual and times[size] >= _A_KIND else max(usual - size, 0) for size in times}
    return {name: DomainSize(sizes[name], missing[sizes[name]]) for name in sorted(sizes)}


def read_snapshot(data: bytes, name: str) -> SnapshotDocument | None:
    """The snapshot saved in file `name`. `None` if the file is of another kind."""
    if not (opening := _OPENING(text := decode_text(data, name), 0, 4096)):
        return None
    text = text[opening.end() :]
    if not _REVISION_KEY.search(text):
        return None
    try:
        if "revision" not in msgspec.json.decode(text, type=dict[str, msgspec.Raw]):
            return None
        return msgspec.json.decode(text, type=SnapshotDocument)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{name} is not a whole snapshot: {one_line(str(error))}; save one with topocast show --json"
        ) from error
