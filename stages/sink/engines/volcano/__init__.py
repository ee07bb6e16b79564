"""Engine `volcano`: a HyperNode for each switch, and for each accelerator domain that nests with the switches."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import anyio

from pipeline.clients.kubernetes.names import check_labels, is_object_name
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import Resource
from pipeline.errors import UpstreamError
from pipeline.model.topology import Place as Place
from pipeline.model.topology import Topology
from pipeline.reading.params import Params
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.supervision import compute
from pipeline.text import some
from stages.sink.engines.volcano.forest import Forest, HyperNode, Member, build_forest
from stages.sink.kubernetes.node_inputs import NodeInputs
from stages.sink.kubernetes.objects import Objects, Wanted
from stages.sink.kubernetes.values import Groups as Groups
from stages.sink.kubernetes.values import label_groups
from stages.sink.kubernetes.values import label_place as label_place
from stages.sink.kubernetes.values import label_places as label_places
from stages.sink.kubernetes.writes import Write, write_all

HYPERNODES = Resource("topology.volcano.sh/v1alpha1", "hypernodes", "HyperNode")
NAME_ANNOTATION = "topocast/name"


class VolcanoParams(Params, frozen=True):
    node_selector: dict[str, str] = {}

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")


class VolcanoEngine(Engine[VolcanoParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: VolcanoParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._objects = Objects(context, HYPERNODES)
        self._inputs = NodeInputs(params.node_selector)
        self._forest: Forest | None = None
        # The HyperNodes that needed no write at the last look, as they were wanted and found then.
        self._settled: dict[str, tuple[HyperNode, KubeObject]] = {}

    def targets(self) -> Sequence[Target]:
        # Whatever their selectors, two sinks would both describe the switches that their nodes share.
        return [Target("Volcano's HyperNodes")]

    async def plan(self, topology: Topology) -> Plan[Write]:
        selected = await self._inputs.select(self.context.clients, label_groups(topology))
        misnamed = sorted(name for _, _, names in selected for name in _misnamed(names))
        groups = {
            place: tuple(n for n in names if n not in misnamed) if _misnamed(names) else names
            for place, _, names in selected
        }
        forest = await compute(partial(build_forest, groups, self._positions()), size=len(topology.nodes))
        live = await self._objects.live()
        if not forest.hypernodes:
            raise UpstreamError("no selected Node has a topology, so the HyperNodes stay as they are")
        self._forest = forest
        for name, found in live.items():
            self._objects.review(found, is_ours=name in forest.hypernodes)
        ours = {name: found for name, found in live.items() if name in forest.hypernodes or self._objects.owns(found)}
        others = sorted(live.keys() - ours.keys())
        held = set[Member]().union(*(hypernode.members for hypernode in forest.hypernodes.values() if others))
        problems = {
            "these cannot be the names of Nodes, and are left out": misnamed,
            "these domains cross switches, so they get no HyperNode": forest.crossing,
            "other HyperNodes hold the same members, and Volcano ignores a topology with two parents; remove": [
                name for name in others if not held.isdisjoint(_members(live[name]))
            ],
        }
        warnings = [f"{problem}: {some(names)}" for problem, names in problems.items() if names]
        return Plan(self._unsettled_writes(forest.hypernodes, ours), warnings=warnings)

    async def apply(self, changes: Sequence[Write]) -> None:
        await self.context.memory.remember(self._positions())
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._objects.watch, wake)
            tasks.start_soon(self._inputs.watch, self.context.clients, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        forest = self._forest or build_forest(label_groups(topology), self._positions())
        above = [f"{name} (tier {forest.hypernodes[name].tier})" for name in forest.above(node)]
        return f"under {', '.join(above)}{'' if self._forest else self._inputs.proviso()}" if above else None

    def _positions(self) -> dict[str, int]:
        return (self._forest and self._forest.positions) or self.context.memory.recall(dict[str, int]) or {}

    def _unsettled_writes(self, wanted: Mapping[str, HyperNode], live: Mapping[str, KubeObject]) -> list[Write]:
        pairs = {name: (hypernode, live[name]) for name, hypernode in wanted.items() if name in live}
        settled = {name for name, pair in pairs.items() if self._settled.get(name) == pair}
        writes = self._writes(
            {name: hypernode for name, hypernode in wanted.items() if name not in settled},
            {name: found for name, found in live.items() if name not in settled},
        )
        written = {write.target for write in writes}
        # One that is being deleted gets no write, yet the members that it holds still count.
        self._settled = {
            name: pair
            for name, pair in pairs.items()
            if self._objects.target(name) not in written and not pair[1].deleting
        }
        return writes

    def _writes(self, wanted: Mapping[str, HyperNode], live: Mapping[str, KubeObject]) -> list[Write]:
        """First every member leaves the parents that it should not have. Only then does it join its new one."""
        objects = self._objects
        writes: list[Write | None] = []
        old_parents: dict[Member, list[str]] = {}
        # Deleted, unless a member stays: a HyperNode cannot be empty.
        emptied: set[str] = set()
        for name, found in live.items():
            members, final = _members(found), wanted[name].members if name in wanted else set()
            for member in members - final:
                old_parents.setdefault(member, []).append(objects.target(name))
            if members.isdisjoint(final):
                emptied.add(name)
                writes.append(None if found.deleting else objects.delete(found))
            elif members - final:
                writes.append(objects.put(_wanted(name, wanted[name], members & final), found))
        trimmed = {write.target for write in writes if write}
        for name, hypernode in wanted.items():
            kept = None if name in emptied else live.get(name)
            joining, target = hypernode.members - _members(kept), objects.target(name)
            if joining or target not in trimmed:
                needs = frozenset([target, *(parent for member in joining for parent in old_parents.get(member, ()))])
                writes.append(objects.put(_wanted(name, hypernode, hypernode.members), kept, step=1, needs=needs))
        return [write for write in writes if write]


@lru_cache(maxsize=1 << 15)
def _misnamed(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if not is_object_name(name)]


def _wanted(name: str, hypernode: HyperNode, members: set[Member]) -> Wanted:
    listed = [{"type": kind, "selector": {"exactMatch": {"name": member}}} for kind, member in sorted(members)]
    return Wanted(
        name=name,
        annotations={NAME_ANNOTATION: hypernode.unit.value},
        spec={"tier": hypernode.tier, "tierName": hypernode.unit.kind, "members": listed},
    )


def _members(found: KubeObject | None) -> set[Member]:
    """A member chosen by pattern or label gets a name that nothing has."""
    listed: Sequence[dict[str, Any]] = found.spec.get("members", ()) if found else ()
    return {(one.get("type", ""), one.get("selector", {}).get("exactMatch", {}).get("name", "")) for one in listed}
