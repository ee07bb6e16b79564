"""The base of the engines that describe a `k8s` sink's labels to a scheduler, in objects of kind Topology."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import anyio
from msgspec import Meta

from pipeline.clients.kubernetes.names import check_label_key, check_object_name
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import KubeError, Resource
from pipeline.conditions import Condition
from pipeline.errors import InputError, TopocastError, UpstreamError
from pipeline.mappings import only
from pipeline.model.facet import DOMAINS, FACETS, FacetName
from pipeline.model.pools import UNNAMED_GPU
from pipeline.model.topology import Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.runtime.pool_limit import PoolLimit, PoolParams
from pipeline.text import quoted, some
from stages.sink.kubernetes.labels import LabelsEngine
from stages.sink.kubernetes.layout import POOL_ANNOTATION, Layout, LevelChooser, levels_of
from stages.sink.kubernetes.levels import HOSTNAME, MAX_LEVELS
from stages.sink.kubernetes.marks import ADOPTED_ANNOTATION
from stages.sink.kubernetes.objects import Delete, Objects, Put, Wanted
from stages.sink.kubernetes.pool_levels import PoolSplitter
from stages.sink.kubernetes.scheduler_objects import served_resource
from stages.sink.kubernetes.writes import Write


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
        self._chooser = LevelChooser(params.name, params.pool, context.memory, self.users, self.how_to_switch)
        self._reordered = context.memory.part("reordered")
        self._may_delete = self._finds_domains = True

    @abstractmethod
    async def is_unused(self, found: KubeObject) -> bool:
        """Whether it is known that nothing needs this Topology now."""

    @abstractmethod
    def how_to_switch(self, name: str) -> str: ...

    def targets(self) -> Sequence[Target]:
        return [Target(f"the {self.scheduler} Topology {self.params.name}")]

    def link(self, sinks: Mapping[str, Engine[Any, Any]]) -> None:
        alike = [one for one in sinks.values() if isinstance(one, type(self)) and one is not self]
        self._chooser.taken = {one.params.name for one in alike}
        self._link_labels({name: engine for name, engine in sinks.items() if isinstance(engine, LabelsEngine)})

    def _link_labels(self, labelling: Mapping[str, LabelsEngine]) -> None:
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
        for found in only(live, layout.levels).values():
            if await self._is_replaced(found, objects, live):
                # Kueue lets it go only after a moment. The watch then wakes the sink, which creates it again.
                deletion = [] if found.deleting else [objects.delete(found)]
                return Plan(deletion, pending=f"the Topology {found.name} is being replaced")
        pools = {home: pool or UNNAMED_GPU for pool, home in layout.homes.items() if home != name}
        puts = []
        for one, levels in layout.levels.items():
            # Levels that are right are not sent again, which keeps the aliases that KAI lets users add.
            is_right = levels == levels_of(live.get(one))
            spec = None if is_right else {"levels": [{"nodeLabel": key} for key in levels]}
            annotations = {} if one in live else {POOL_ANNOTATION: pools.get(one, "")}
            wanted = Wanted(name=one, annotations=annotations, spec=spec, shared=True, may_be_the_sites=True)
            puts.append(objects.put(wanted, live.get(one)))
        warnings = [*dict.fromkeys(layout.warnings), *layout.switches.values(), *self._notes(objects, live)]
        return Plan([*filter(None, puts)], warnings=warnings, conditions=[*self._dead_ends(objects)])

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
            await self._chooser.choose(layout, labelling, live)
        parts = [(one.labelling, layout.homes.setdefault(one.name, name)) for one in pools]
        for part, home in parts if self.params.pool or len(layout.levels) > 1 else [(labelling, name)]:
            layout.warnings += part.losses(layout.levels[home]) + ([] if given else part.omissions(layout.levels[home]))
        return layout

    def _notes(self, objects: Objects, live: Mapping[str, KubeObject]) -> Iterator[str]:
        for name, found in live.items():
            if name in self.layout.levels and found.deleting:
                yield f"the Topology {name} is being deleted; it is created again once {self.users} let it go"
            is_kept = name == self.params.name or name in self.layout.levels or self._is_beside(found)
            if not is_kept and not found.deleting and _is_made(found, objects):
                yield f"the Topology {name} is no longer kept current; delete it once {self.users} name another"

    def _dead_ends(self, objects: Objects) -> Iterator[Condition]:
        """The Topologies in the wrong order that have no other beside them for jobs to move to."""
        for name, misorder in self.layout.misordered.items():
            if name not in dict(self.layout.moves):
                message = (
                    f"the Topology {name} {misorder} and cannot be changed; once {self.users} let it go, run kubectl "
                    f"delete {objects.resource.full_name} {name} and it is created again; "
                    f"or change the name parameter and point {self.users} at the new one"
                )
                yield Condition("scheduler-config", f"{self.context.name}/{name}/order", message)

    def _is_beside(self, found: KubeObject) -> bool:
        return not self.params.levels and self._chooser.is_beside(found)

    async def _is_replaced(self, found: KubeObject, objects: Objects, live: Mapping[str, KubeObject]) -> bool:
        """One that lacks a level or has the wrong order is made again, unless it is in use or another stands in."""
        layout, name = self.layout, found.name
        # Only once, so that domains which keep changing their shape cannot make the order flap.
        is_due = name in layout.misordered and (found.deleting or name not in (self._reordered.recall(set[str]) or ()))
        if name == self.params.name:
            is_due = (is_due or bool(layout.forgotten)) and not any(map(self._is_beside, live.values()))
        return bool(is_due and self._may_delete and _is_made(found, objects) and await self.is_unused(found))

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
            if isinstance(write, Delete) and write.name in self.layout.misordered:
                await self._reordered.remember(sorted({write.name, *(self._reordered.recall(set[str]) or ())}))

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
