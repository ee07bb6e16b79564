"""Engine `volcano`: a HyperNode for each switch, and for each accelerator domain that nests with the switches."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import anyio

from pipeline.clients.kubernetes.names import MAX_LABEL_VALUE, check_labels, is_object_name, name_for
from pipeline.clients.kubernetes.schedulers import HYPERNODES
from pipeline.conditions import Condition
from pipeline.errors import UpstreamError
from pipeline.formats.marks import NodeSelector
from pipeline.formats.params import Params
from pipeline.mappings import Inputs, only, without
from pipeline.model.facet import DOMAINS, FacetName
from pipeline.model.topology import Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.kubernetes.marks import SINK_LABEL
from stages.sink.kubernetes.objects import Delete, Objects
from stages.sink.kubernetes.selection import Selector
from stages.sink.kubernetes.values import DOMAIN_KIND, label_groups
from stages.sink.kubernetes.volcano.forest import PREFIXES, SWITCH_PREFIX, Forest, HyperNode, Member, build_forest
from stages.sink.kubernetes.volcano.live import Live, children_of, members_of, nodes_under, places_in
from stages.sink.kubernetes.volcano.nesting import RAISED
from stages.sink.kubernetes.volcano.transition import transition
from stages.sink.kubernetes.writes import Write, write_all

_RIVALS = (
    "other HyperNodes hold the same members, so Volcano ignores the topology or places gangs by theirs; "
    "stop what writes them, such as Volcano's networkTopologyDiscovery, and remove"
)


class VolcanoParams(Params, frozen=True):
    node_selector: NodeSelector = {}

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")


class VolcanoEngine(Engine[VolcanoParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: VolcanoParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._objects = Objects(context, HYPERNODES, is_sole=not context.is_request)
        needs_node = bool(params.node_selector) and not context.is_request
        self._selector = Selector(params.node_selector, needs_node=needs_node, takes_name=_is_member_name)
        self._forest: Forest | None = None
        self._positions: dict[str, int] | None = None
        self._finds_domains = True

    def targets(self) -> Sequence[Target]:
        # Whatever their selectors, two sinks would both describe the switches that their nodes share.
        return [Target("Volcano's HyperNodes")]

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self._finds_domains = DOMAINS in offered

    async def plan(self, topology: Topology) -> Plan[Write]:
        live, pending = await self._objects.live(), topology.unknown.explain()
        ownership = self._objects.ownership
        marked = {name: found for name, found in live.items() if SINK_LABEL in found.labels} if pending else {}
        written = await compute(partial(places_in, marked), size=len(topology.nodes)) if pending else None
        selection = await self._selector.select(self.context.clients, topology, written=written)
        groups = {place: names for (place, _), names in selection.groups.items()}
        expects = self._expects_domains(topology)
        forest = self._forest.regrouped(groups) if self._forest and self._forest.expects_domains == expects else None
        build = partial(build_forest, groups, self._former(), expects_domains=expects)
        forest = forest or await compute(build, size=len(topology.nodes))
        if not forest.hypernodes and not pending:
            self._check_emptying(topology, live)
        unowned = {name: found for name, found in live.items() if not ownership.owns(found)}
        wanted = self._claim(forest, topology, live, unowned)
        others = {name: found for name, found in unowned.items() if name not in wanted and not ownership.owns(found)}
        listed = _listed_by(others, wanted, live)
        others |= only(live, listed.difference(wanted))
        writes_for = partial(self._writes, wanted, without(live, others), listed)
        writes = await self._objects.reconcile(Inputs((wanted, live)), writes_for)
        # Where the domains lie among switches that are partly unknown is no decision to keep.
        self._forest, self._positions = (
            forest,
            forest.positions if forest.positions and not pending else self._positions,
        )
        kept = [name for name in listed.difference(wanted) if ownership.owns(live[name])]
        warnings, conditions = _warnings(forest, wanted, misnamed=selection.misnamed, kept=kept), []
        if rivals := _rivals(wanted, others, only(live, kept)):
            message = f"{_RIVALS}: {some(rivals)}"
            # A request raises no condition, and is answered with its warnings.
            warnings += [message] * self.context.is_request
            conditions.append(Condition("scheduler-config", self.context.name, message))
        return Plan(writes, warnings=warnings, pending=pending, conditions=conditions)

    async def apply(self, changes: Sequence[Write]) -> None:
        if self._former() != (self.context.memory.recall(dict[str, int]) or {}):
            await self.context.memory.remember(self._former())
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._objects.watch, wake)
            tasks.start_soon(self._selector.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        expects = self._expects_domains(topology)
        forest = self._forest or build_forest(label_groups(topology), self._former(), expects_domains=expects)
        above = [f"{name} (tier {forest.hypernodes[name].tier})" for name in forest.above(node)]
        return f"under {', '.join(above)}{'' if self._forest else self._selector.proviso()}" if above else None

    def _former(self) -> dict[str, int]:
        return self._positions or self.context.memory.recall(dict[str, int]) or {}

    def _expects_domains(self, topology: Topology) -> bool:
        """Whether jobs may ask for a domain while no node has one, as when their pool is scaled to zero."""
        meant = {topology.has_domains(pool) for pool in topology.pools if self.context.pool.name in ("", pool.name)}
        is_meant = True in meant and bool(topology.seen_domains)
        may_return = DOMAIN_KIND in self._former() and topology.roster is not None and meant != {False}
        return self._finds_domains and (is_meant or may_return)

    def _check_emptying(self, topology: Topology, live: Live) -> None:
        """Nodes that have gone take their HyperNodes along. A selector that matches nothing is a mistake."""
        held = {name for found in live.values() if self._objects.ownership.owns(found) for _, name in members_of(found)}
        is_unmatched = any(map(self._selector.excludes, held)) or (topology.nodes and not held and not self._forest)
        if is_unmatched or self.context.is_request:
            raise UpstreamError("no selected Node has a topology, so the HyperNodes stay as they are")

    def _claim(self, forest: Forest, topology: Topology, live: Live, unowned: Live) -> Mapping[str, HyperNode]:
        """Adopt what holds our Nodes. Where another installation has a switch's name for its own, take another name."""
        ownership, selected, renamed = self._objects.ownership, self._selector.last.by_node, {}
        unselected = topology.roster.unselected if topology.roster else ()
        for name in (name for name, found in unowned.items() if SINK_LABEL in found.labels):
            nodes, may_own = {node for node, _ in nodes_under(name, live)}, ownership.may_own(live[name])
            ours = sum(node in selected for node in nodes)
            theirs = sum(self._selector.excludes(node) or node in unselected for node in nodes)
            is_theirs = theirs > ours or not (ours or may_own)
            ownership.review(live[name], is_ours=not is_theirs and (may_own or name in forest.hypernodes))
            if is_theirs and name in forest.hypernodes:
                unit = forest.hypernodes[name].unit
                value = f"{unit.value}/{ownership.marks.installation}"
                renamed[name] = name_for(PREFIXES.get(unit.kind, SWITCH_PREFIX), value)
        return forest.renamed(renamed)

    def _writes(self, wanted: Mapping[str, HyperNode], live: Live, pinned: set[str], names: list[str]) -> list[Write]:
        for found in only(live, names).values():
            self._objects.ownership.review(found, is_ours=False)
        # One that is going still holds its members, which others may be waiting for.
        names = sorted({*names, *(name for name, found in live.items() if found.deleting or name not in wanted)})
        writes = transition(self._objects, only(wanted, names), only(live, names), pinned)
        # One that is deleted to be created again must leave its parent too, although that has not changed.
        if any(isinstance(write, Delete) and write.name in wanted for write in writes):
            return transition(self._objects, wanted, live, pinned)
        return writes


def _warnings(
    forest: Forest, wanted: Mapping[str, HyperNode], *, misnamed: Collection[str], kept: Collection[str]
) -> list[str]:
    spans = forest.positions.get(DOMAIN_KIND)
    raised = {one.tier_name for one in wanted.values() if one.tier_name.endswith(RAISED)} if spans else ()
    notes = {
        f"Volcano takes only Node names of up to {MAX_LABEL_VALUE} characters, so these are left out": misnamed,
        "domains span switches here, so a job for nodes that have no domain must name one of these tiers": raised,
        "these nodes are not cabled like the rest of their domain or leaf, and are left out of it": forest.strays,
        "these are no longer wanted, and stay until other HyperNodes stop listing them": kept,
    }
    return [f"{note}: {some(sorted(names))}" for note, names in notes.items() if names]


def _rivals(wanted: Mapping[str, HyperNode], others: Live, kept: Live) -> list[str]:
    """Other people's HyperNodes that hold a wanted member, themselves or through old ones of ours that they pin."""
    held = set[Member]().union(*(hypernode.members for hypernode in wanted.values() if others))
    for name in kept:
        pinned = [name, *_listed_by(only(kept, [name]), wanted, kept)]
        if any(not held.isdisjoint(members_of(kept[one])) for one in pinned):
            held.add(("HyperNode", name))
    return sorted(name for name, found in without(others, kept).items() if not held.isdisjoint(members_of(found)))


def _listed_by(others: Live, wanted: Mapping[str, HyperNode], live: Live) -> set[str]:
    """The HyperNodes that cannot be deleted, since a parent that is not ours to change lists them."""
    listed, queue = set[str](), list(others.values())
    while queue:
        children = {child for child in children_of(queue.pop()) if child in live} - listed
        listed |= children
        queue += (live[child] for child in children if child not in wanted)
    return listed


def _is_member_name(name: str) -> bool:
    return len(name) <= MAX_LABEL_VALUE and bool(is_object_name(name))
