"""Engine `volcano`: a HyperNode for each switch, and for each accelerator domain that nests with the switches."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache, partial

import anyio

from pipeline.clients.kubernetes.names import MAX_LABEL_VALUE, check_labels, is_object_name, name_for
from pipeline.clients.kubernetes.resources import Resource
from pipeline.clients.kubernetes.snapshots import changed_keys
from pipeline.errors import UpstreamError
from pipeline.mappings import differing, missing, only, without
from pipeline.model.facet import FacetName
from pipeline.model.topology import Topology
from pipeline.reading.params import Params
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.engines.volcano.forest import PREFIXES, SWITCH_PREFIX, Forest, HyperNode, Member, build_forest
from stages.sink.engines.volcano.live import Live, children_of, members_of, nodes_under, places_in
from stages.sink.engines.volcano.transition import transition
from stages.sink.kubernetes.marks import SINK_LABEL
from stages.sink.kubernetes.node_inputs import NodeInputs
from stages.sink.kubernetes.objects import Delete, Objects
from stages.sink.kubernetes.unknown import with_unknown_from
from stages.sink.kubernetes.values import Groups, label_groups
from stages.sink.kubernetes.writes import Write, write_all

HYPERNODES = Resource("topology.volcano.sh/v1alpha1", "hypernodes", "HyperNode")


class VolcanoParams(Params, frozen=True):
    node_selector: dict[str, str] = {}

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")


class VolcanoEngine(Engine[VolcanoParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: VolcanoParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._objects = Objects(context, HYPERNODES)
        self._inputs = NodeInputs(
            params.node_selector, needs_node=bool(params.node_selector) and not context.is_request
        )
        self._forest: Forest | None = None
        self._positions: dict[str, int] | None = None
        # What the last plan wanted and found, and the HyperNodes that it wrote. No other needs another look.
        self._wanted: Mapping[str, HyperNode] = {}
        self._live: Live = {}
        self._unsettled: set[str] = set()
        # The HyperNodes that do not have our own mark.
        self._unmarked: set[str] = set()

    def targets(self) -> Sequence[Target]:
        # Whatever their selectors, two sinks would both describe the switches that their nodes share.
        return [Target("Volcano's HyperNodes")]

    def needed_facets(self) -> Collection[FacetName]:
        return ()

    async def plan(self, topology: Topology) -> Plan[Write]:
        live, pending = await self._objects.live(), topology.unknown.explain()
        groups, misnamed = await self._groups(topology, live)
        forest = self._forest and self._forest.regrouped(groups)
        forest = forest or await compute(partial(build_forest, groups, self._former()), size=len(topology.nodes))
        if not forest.hypernodes and not pending:
            self._check_emptying(topology, live)
        changed = self._unsettled.union(self._take_in(live))
        wanted = self._claim(forest, topology, live)
        others = {
            name: live[name] for name in self._unmarked if name not in wanted and not self._objects.owns(live[name])
        }
        listed = _listed_by(others, wanted, live)
        others |= only(live, listed.difference(wanted))
        changed.update(differing(self._wanted, wanted), missing(live, wanted))
        writes = self._writes(wanted, without(live, others), changed, listed)
        self._forest, self._wanted, self._live = forest, wanted, live
        self._unsettled = {name for name, found in only(live, changed).items() if found.deleting}
        self._unsettled.update(write.target.rpartition(" ")[2] for write in writes)
        # Where the domains lie among switches that are partly unknown is no decision to keep.
        if forest.positions and not pending:
            self._positions = forest.positions
        await self._objects.ownership.save()
        held = set[Member]().union(*(hypernode.members for hypernode in wanted.values() if others))
        notes = {
            f"Volcano takes only Node names of up to {MAX_LABEL_VALUE} characters, so these are left out": misnamed,
            "these domains cross switches, so they get no HyperNode": forest.crossing,
            "these nodes are not cabled like the rest of their domain or leaf, and are left out of it": forest.strays,
            "these are no longer wanted, and stay until other HyperNodes stop listing them": sorted(
                name for name in listed.difference(wanted) if self._objects.owns(live[name])
            ),
            "other HyperNodes hold the same members, and Volcano ignores a topology with two parents; remove": sorted(
                name for name, found in others.items() if not held.isdisjoint(members_of(found))
            ),
        }
        warnings = [f"{note}: {some(names)}" for note, names in notes.items() if names]
        return Plan(writes, warnings=warnings, pending=pending)

    async def apply(self, changes: Sequence[Write]) -> None:
        if self._former() != (self.context.memory.recall(dict[str, int]) or {}):
            await self.context.memory.remember(self._former())
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._objects.watch, wake)
            tasks.start_soon(self._inputs.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        forest = self._forest or build_forest(label_groups(topology), self._former())
        above = [f"{name} (tier {forest.hypernodes[name].tier})" for name in forest.above(node)]
        return f"under {', '.join(above)}{'' if self._forest else self._inputs.proviso()}" if above else None

    def _former(self) -> dict[str, int]:
        return self._positions or self.context.memory.recall(dict[str, int]) or {}

    async def _groups(self, topology: Topology, live: Live) -> tuple[Groups, list[str]]:
        """The selected nodes, and those that are left out for their names."""
        groups = label_groups(topology)
        if topology.unknown:
            written = {name: found for name, found in live.items() if SINK_LABEL in found.labels}
            groups = await compute(
                lambda: with_unknown_from(places_in(written), label_groups(topology), topology),
                size=len(topology.nodes),
            )
        selected = await self._inputs.select(self.context.clients, groups, topology.roster)
        chosen = {place: names for place, _, names in selected}
        if not (misnamed := set[str]().union(*map(_misnamed, chosen.values()))):
            return chosen, []
        kept = {place: tuple(name for name in names if name not in misnamed) for place, names in chosen.items()}
        return {place: names for place, names in kept.items() if names}, sorted(misnamed)

    def _take_in(self, live: Live) -> list[str]:
        """The HyperNodes that have changed since the last plan."""
        changed, ownership = changed_keys(self._live, live), self._objects.ownership
        self._unmarked.difference_update(changed)
        for name, found in only(live, changed).items():
            # One that we had adopted is judged afresh once its mark has changed.
            if name in self._live and found.labels != self._live[name].labels:
                ownership.forget(found.uid)
            if not ownership.marks.is_on(found.labels):
                self._unmarked.add(name)
        return changed

    def _check_emptying(self, topology: Topology, live: Live) -> None:
        """Nodes that have gone take their HyperNodes along. A selector that matches nothing is a mistake."""
        held = {name for found in live.values() if self._objects.owns(found) for _, name in members_of(found)}
        is_unmatched = any(map(self._inputs.excludes, held)) or (topology.nodes and not held and not self._forest)
        if is_unmatched or self.context.is_request:
            raise UpstreamError("no selected Node has a topology, so the HyperNodes stay as they are")

    def _claim(self, forest: Forest, topology: Topology, live: Live) -> Mapping[str, HyperNode]:
        """Adopt what holds our Nodes. Where another installation has a switch's name for its own, take another name."""
        objects, renamed = self._objects, {}
        unselected = topology.roster.unselected if topology.roster else ()
        doubted = [name for name in self._unmarked if SINK_LABEL in live[name].labels and not objects.owns(live[name])]
        selected = set[str]().union(*forest.groups.values() if doubted else ())
        for name in doubted:
            found, nodes = live[name], {node for node, _ in nodes_under(name, live)}
            ours, is_legacy = len(nodes & selected), objects.has_legacy_mark(found)
            theirs = sum(self._inputs.excludes(node) or node in unselected for node in nodes)
            is_theirs = theirs > ours or not (ours or is_legacy)
            objects.review(found, is_ours=not is_theirs and (is_legacy or name in forest.hypernodes))
            if is_theirs and name in forest.hypernodes:
                unit = forest.hypernodes[name].unit
                value = f"{unit.value}/{objects.ownership.marks.installation}"
                renamed[name] = name_for(PREFIXES.get(unit.kind, SWITCH_PREFIX), value)
        return forest.renamed(renamed)

    def _writes(self, wanted: Mapping[str, HyperNode], live: Live, changed: set[str], pinned: set[str]) -> list[Write]:
        writes = transition(self._objects, only(wanted, sorted(changed)), only(live, sorted(changed)), pinned)
        # One that is deleted to be created again must leave its parent too, although that has not changed.
        if any(isinstance(write, Delete) and write.live.name in wanted for write in writes):
            return transition(self._objects, wanted, live, pinned)
        return writes


def _listed_by(others: Live, wanted: Mapping[str, HyperNode], live: Live) -> set[str]:
    """The HyperNodes that cannot be deleted, since a parent that is not ours to change lists them."""
    listed, queue = set[str](), list(others.values())
    while queue:
        children = {child for child in children_of(queue.pop()) if child in live} - listed
        listed |= children
        queue += (live[child] for child in children if child not in wanted)
    return listed


@lru_cache(maxsize=1 << 15)
def _misnamed(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if len(name) > MAX_LABEL_VALUE or not is_object_name(name)]
