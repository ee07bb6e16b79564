"""The base of the engines that describe a `k8s` sink's labels to a scheduler, in objects of kind Topology."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import anyio
from msgspec import Meta, Struct

from pipeline.clients.kubernetes.names import check_label_key, check_object_name
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import KubeError, Resource
from pipeline.errors import InputError, TopocastError, UpstreamError
from pipeline.model.facet import DOMAINS, FACETS, FacetName
from pipeline.model.pools import UNNAMED_GPU
from pipeline.model.topology import Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.runtime.pool_limit import PoolLimit, PoolParams
from pipeline.text import quoted, some
from stages.sink.kubernetes.labels import LabelsEngine
from stages.sink.kubernetes.levels import HOSTNAME, MAX_LEVELS, Labelling
from stages.sink.kubernetes.marks import ADOPTED_ANNOTATION
from stages.sink.kubernetes.objects import Delete, Objects, Put, Wanted
from stages.sink.kubernetes.pool_levels import PoolLevels, PoolSplitter, shared_keys
from stages.sink.kubernetes.scheduler_objects import served_resource
from stages.sink.kubernetes.writes import Write

# Names the pool that a Topology was made for. It is empty on a main one, and missing on those of release 0.2.0.
POOL_ANNOTATION = "topocast/pool"
_MAX_NAME = 253


class TopologyParams(PoolParams, frozen=True):
    name: str = "topocast"
    labels_from: str = ""
    levels: Annotated[tuple[str, ...], Meta(max_length=MAX_LEVELS)] = ()

    def __post_init__(self) -> None:
        check_object_name(self.name, "name")
        for index, key in enumerate(self.levels):
            check_label_key(key, f"levels[{index}]")
            if key in self.levels[:index]:
                raise InputError(f"levels: {key} is listed twice; keep one")
        if HOSTNAME in self.levels[:-1]:
            raise InputError(f"levels: {HOSTNAME} can only be the last; list the widest level first")


class _Witness(Struct, frozen=True):
    """A node that had all these levels. If none has them now, this one tells a pool that left from a changed fabric."""

    levels: list[str]
    node: str


class Layout(Struct):
    """The Topologies that a sink wants now."""

    topology: Topology
    # By name. The main one comes first.
    levels: dict[str, list[str]] = {}
    pools: Sequence[PoolLevels] = ()
    # By pool, the Topology that its jobs should use.
    homes: dict[str, str] = {}
    # The level that the main Topology was made without, although every pool has it.
    forgotten: str = ""
    warnings: list[str] = []
    # By Topology, why and how the jobs that use the main one should move to it.
    switches: dict[str, str] = {}


class TopologyEngine(Engine[TopologyParams, Write]):
    uses_kubernetes = True
    scheduler: ClassVar[str]
    # The newest first.
    versions: ClassVar[Sequence[Resource]]
    # What must be pointed at another Topology before this one can go.
    users: ClassVar[str]

    def __init__(self, params: TopologyParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self.layout = Layout(Topology())
        self._labels: LabelsEngine | None = None
        self._served: Objects | None = None
        self._finding = anyio.Lock()
        self._pool, self._splitter = PoolLimit(params.pool), PoolSplitter(params.pool)
        # The main Topologies of the config's other sinks.
        self._taken: Collection[str] = ()
        self._may_delete = self._finds_domains = True

    @abstractmethod
    async def is_unused(self, found: KubeObject) -> bool:
        """Whether it is known that nothing needs this Topology now."""

    @abstractmethod
    def how_to_switch(self, name: str) -> str: ...

    def targets(self) -> Sequence[Target]:
        return [Target(f"the {self.scheduler} Topology {self.params.name}")]

    def link(self, sinks: Mapping[str, Engine[Any, Any]]) -> None:
        self._taken = {one.params.name for one in sinks.values() if isinstance(one, type(self)) and one is not self}
        labelling = {name: engine for name, engine in sinks.items() if isinstance(engine, LabelsEngine)}
        of_pool = [one for one in labelling.values() if self.params.pool and one.context.pool.name == self.params.pool]
        if chosen := self.params.labels_from:
            if chosen not in labelling:
                known = f"choose one of: {some(labelling)}" if labelling else "add one"
                raise InputError(f"labelsFrom: {quoted(chosen)} is not a sink with engine k8s; {known}")
            self._labels = labelling[chosen]
        elif len(of_pool or labelling) == 1:
            [self._labels] = of_pool or labelling.values()
        elif labelling and not self.params.levels:
            raise InputError(f"labelsFrom: is required with several k8s sinks; choose one of: {some(labelling)}")
        elif not self.params.levels:
            raise InputError(
                f"a {self.scheduler} Topology only orders Node labels; "
                "add a sink with engine k8s to write them (labelsFrom), or set levels"
            )
        if self._labels:
            self._labels.keeps_depth = True
            if self.params.pool and self._labels.context.pool.name not in ("", self.params.pool):
                raise InputError(f"pool: the sink {self._labels.context.name} labels another pool; set labelsFrom")

    def needed_facets(self) -> Collection[FacetName]:
        return () if self.params.levels else FACETS

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self._finds_domains = DOMAINS in offered
        keys = self._labels.keys if self._labels else None
        for key in self.params.levels:
            if keys and key in keys.claimed() and (facet := keys.facet_of(key)) not in offered:
                raise InputError(
                    f"levels: no Node will get {key}, since no provider finds the {facet}; add one that does"
                )

    async def plan(self, topology: Topology) -> Plan[Write]:
        objects, live = await self._read()
        name = self.params.name
        self.layout = layout = await self._lay_out(topology, live)
        if (found := live.get(name)) and await self._is_replaced(found, objects, live):
            # Kueue lets it go only after a moment. The watch then wakes the sink, which creates it again.
            return Plan([objects.delete(found)], pending=f"the Topology {name} is being replaced")
        pools = {home: pool or UNNAMED_GPU for pool, home in layout.homes.items() if home != name}
        puts = []
        for one, levels in layout.levels.items():
            # Levels that are right are not sent again, which keeps the aliases that KAI lets users add.
            is_right = levels == levels_of(live.get(one))
            spec = None if is_right else {"levels": [{"nodeLabel": key} for key in levels]}
            annotations = {} if one in live else {POOL_ANNOTATION: pools.get(one, "")}
            puts.append(objects.put(Wanted(name=one, annotations=annotations, spec=spec, shared=True), live.get(one)))
        warnings = [*dict.fromkeys(layout.warnings), *layout.switches.values(), *self._notes(objects, live)]
        return Plan([*filter(None, puts)], warnings=warnings)

    async def _lay_out(self, topology: Topology, live: Mapping[str, KubeObject]) -> Layout:
        name, given, labels = self.params.name, list(self.params.levels), self._labels
        layout = Layout(topology, {name: given} if given else {})
        if not labels or topology.unknown:
            return layout
        if absence := self._pool.absence(topology, self.context.memory):
            return Layout(topology, layout.levels, warnings=[absence])
        labelled = labels.context.pool.applied_to(topology)
        labelling = await labels.labelling(labelled)
        finds_domains = bool(labels.keys.source or (self._finds_domains and topology.seen_domains))
        layout.pools = pools = self._splitter.pools(labelling, topology, finds_domains=finds_domains)
        if not given and not pools:
            unlabelled = f"the sink {labels.context.name} labels no Node"
            unlabelled += f" of pool {self.params.pool}" if self.params.pool else ""
            pool = self._pool.pool_in(topology)
            if labelled.nodes and name not in live and (not pool or not pool.nodes.isdisjoint(labelled.nodes)):
                raise UpstreamError(f"{unlabelled}; check its nodeSelector")
            return Layout(topology, warnings=[f"{unlabelled}, so the Topology {name} is left as it is"])
        if not given:
            await self._choose_levels(layout, labelling, live)
        parts = [(one.labelling, layout.homes.setdefault(one.name, name)) for one in pools]
        for part, home in parts if self.params.pool or len(layout.levels) > 1 else [(labelling, name)]:
            layout.warnings += part.losses(layout.levels[home]) + ([] if given else part.omissions(layout.levels[home]))
        return layout

    async def _choose_levels(self, layout: Layout, labelling: Labelling, live: Mapping[str, KubeObject]) -> None:
        name, pools, topology = self.params.name, layout.pools, layout.topology
        shared = pools[0].keys if self.params.pool else shared_keys(pools, topology)
        best, current = list(labelling.sets.ordered(shared)), levels_of(live.get(name))
        beside = [levels_of(found) for found in live.values() if self._is_beside(found)]
        stays = _describe(current, labelling, pools) or self._await_nodes(current, topology)
        levels = layout.levels[name] = current if stays or (current == [HOSTNAME] and beside) else best
        await self._note_witness(levels, labelling)
        layout.forgotten = next((key for pool in pools if (key := pool.domain) in best and key not in levels), "")
        for pool in pools:
            own = self._name_for(pool.name or UNNAMED_GPU)
            if own not in self._taken and self._is_apart(pool, layout, live.get(own), beside):
                there = levels_of(live.get(own))
                layout.homes[pool.name] = own
                layout.levels.setdefault(own, there if _describe(there, pool.labelling, [pool]) else pool.levels())
        self._explain(layout, is_old=name in live and POOL_ANNOTATION not in live[name].annotations)
        if levels != best and levels != [HOSTNAME] and not _describe(levels, labelling, pools):
            layout.warnings.append(f"the nodes that had all levels of the Topology {name} have left; it waits for them")

    def _is_apart(self, pool: PoolLevels, layout: Layout, own: KubeObject | None, beside: list[list[str]]) -> bool:
        """Whether the pool gets a Topology of its own, which it then keeps."""
        levels, known = layout.levels[self.params.name], [one for one in layout.pools if one.name]
        if pool.name:
            has_more = not self.params.pool and any(not pool.keys <= other.common for other in known)
            return has_more or not pool.is_served_by(levels) or bool(own and self._is_beside(own))
        # Nodes of no known kind may be on their way into a pool, or have lost their product label for a moment.
        is_alone = not any(other.domain for other in known) and (own is not None or pool.levels() not in beside)
        return is_alone and pool.domain not in ("", *levels)

    def _explain(self, layout: Layout, *, is_old: bool) -> None:
        name, levels = self.params.name, layout.levels[self.params.name]
        for pool in layout.pools:
            home, nodes = layout.homes.get(pool.name, name), f"pool {pool.name or UNNAMED_GPU}"
            if unused := [key for key in pool.levels() if key not in layout.levels[home]]:
                layout.warnings.append(
                    f"the Topology {home} keeps its levels, although {nodes} now has {', '.join(unused)}; "
                    f"to use that, set levels, or change name and point {self.users} at the new one"
                )
            if home != name and (is_old or layout.forgotten) and pool.domain not in ("", *levels):
                layout.switches[home] = (
                    f"the Topology {name} lacks the level {pool.domain} and cannot be changed, so {home} is kept "
                    f"beside it for {nodes}; to switch, {self.how_to_switch(home)}"
                )
            elif home != name and not pool.keys.issuperset(levels[:-1]):
                layout.switches[home] = f"the Topology {name} leaves out {nodes}; for it, {self.how_to_switch(home)}"

    def _notes(self, objects: Objects, live: Mapping[str, KubeObject]) -> Iterator[str]:
        for name, found in live.items():
            if name in self.layout.levels and found.deleting:
                yield f"the Topology {name} is being deleted; it is created again once {self.users} let it go"
            is_kept = name == self.params.name or name in self.layout.levels or self._is_beside(found)
            if not is_kept and not found.deleting and _is_made(found, objects):
                yield f"the Topology {name} is no longer kept current; delete it once {self.users} name another"

    def _name_for(self, pool: str) -> str:
        return f"{self.params.name}-{re.sub('[^a-z0-9]+', '-', pool.lower()).strip('-')}"[:_MAX_NAME].rstrip("-")

    def _is_beside(self, found: KubeObject) -> bool:
        """Whether it was made for a pool of this sink, which may since have been scaled to zero."""
        pool = found.annotations.get(POOL_ANNOTATION)
        return bool(pool and not self.params.levels and found.name == self._name_for(pool))

    async def _is_replaced(self, found: KubeObject, objects: Objects, live: Mapping[str, KubeObject]) -> bool:
        """A Topology that lacks a level is made again, unless it is in use or another already has that level."""
        layout = self.layout
        is_due = layout.forgotten and not any(map(self._is_beside, live.values())) and not found.deleting
        return bool(is_due and self._may_delete and _is_made(found, objects) and await self.is_unused(found))

    def _witness_of(self, levels: list[str]) -> str:
        witness = self.context.memory.recall(_Witness)
        return witness.node if witness and witness.levels == levels else ""

    def _await_nodes(self, levels: list[str], topology: Topology) -> bool:
        node = self._witness_of(levels)
        return bool(node) and node not in topology.nodes

    async def _note_witness(self, levels: list[str], labelling: Labelling) -> None:
        node, groups = self._witness_of(levels), labelling.described_by(levels)
        if groups and not any(node in names for names in groups):
            await self.context.memory.remember(_Witness(levels, groups[0][0]))

    async def apply(self, changes: Sequence[Write]) -> None:
        # New Topologies first: one whose levels cannot be changed must not hold them up.
        for write in sorted(changes, key=lambda write: isinstance(write, Put) and write.live is not None):
            try:
                await write.make(self.context.clients)
            except KubeError as error:
                if isinstance(write, Delete) and error.code == 403:
                    # The next try keeps it, with another beside it.
                    self._may_delete = False
                elif isinstance(write, Put) and error.code == 422 and "mutable" in error.detail:
                    raise self._immutable(write) from error
                raise

    def _immutable(self, put: Put) -> UpstreamError:
        wanted = ", ".join(level["nodeLabel"] for level in (put.wanted.spec or {}).get("levels", ()))
        return UpstreamError(
            f"the levels of the {self.scheduler} Topology {put.name} are immutable: it has "
            f"[{', '.join(levels_of(put.live))}] and should have [{wanted}]. Change the name parameter and "
            f"point {self.users} at it; or, once nothing uses it, run kubectl delete "
            f"{put.objects.resource.full_name} {put.name} and it is created again; or set levels to keep it",
            transient=False,
        )

    async def watch(self, wake: Wake) -> None:
        objects, _ = await self._read()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(objects.watch, wake)
            if self._labels:
                tasks.start_soon(self._labels.selector.watch, self.context.clients, wake)

    async def _read(self) -> tuple[Objects, Mapping[str, KubeObject]]:
        async with self._finding:
            if not self._served:
                self._served = Objects(self.context, await served_resource(self.context.clients, self.versions))
            objects = self._served
        try:
            return objects, await objects.live()
        except TopocastError:
            # An upgrade may have taken this version away.
            self._served = None
            raise


def _is_made(found: KubeObject, objects: Objects) -> bool:
    """Whether the sink made it, and did not just take it over."""
    return objects.ownership.may_own(found) and ADOPTED_ANNOTATION not in found.annotations


def _describe(levels: list[str], labelling: Labelling, pools: Sequence[PoolLevels]) -> bool:
    """Levels can seldom be edited and jobs name them, so they stay while a node has them all, or a pool is meant to."""
    keys = {*levels} - {HOSTNAME}
    is_meant = keys and labelling.sets.are_in_order(levels) and any(keys <= pool.keys for pool in pools)
    return bool(is_meant or labelling.described_by(levels))


def levels_of(found: KubeObject | None) -> list[str]:
    return [level["nodeLabel"] for level in found.spec.get("levels", ())] if found else []
