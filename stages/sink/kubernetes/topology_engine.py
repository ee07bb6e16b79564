"""The base of the engines that describe a `k8s` sink's labels to a scheduler, in an object of kind Topology."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar

import anyio
from msgspec import Meta, Struct

from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.names import check_label_key, check_object_name
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.errors import InputError, TopocastError, UpstreamError
from pipeline.formats.params import Params
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.topology import Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.text import quoted, some
from stages.sink.kubernetes.labels import LabelsEngine
from stages.sink.kubernetes.levels import HOSTNAME, MAX_LEVELS, Labelling
from stages.sink.kubernetes.objects import Objects, Put, Wanted
from stages.sink.kubernetes.writes import write_all


class TopologyParams(Params, frozen=True):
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


class TopologyEngine(Engine[TopologyParams, Put]):
    uses_kubernetes = True
    scheduler: ClassVar[str]
    # The newest first.
    api_versions: ClassVar[tuple[str, ...]]
    # What must be pointed at another Topology before this one can go.
    users: ClassVar[str]

    def __init__(self, params: TopologyParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._labels: LabelsEngine | None = None
        self._served: Objects | None = None
        self._finding = anyio.Lock()

    def targets(self) -> Sequence[Target]:
        return [Target(f"the {self.scheduler} Topology {self.params.name}")]

    def link(self, sinks: Mapping[str, Engine[Any, Any]]) -> None:
        labelling = {name: engine for name, engine in sinks.items() if isinstance(engine, LabelsEngine)}
        if chosen := self.params.labels_from:
            if chosen not in labelling:
                known = f"choose one of: {some(labelling)}" if labelling else "add one"
                raise InputError(f"labelsFrom: {quoted(chosen)} is not a sink with engine k8s; {known}")
            self._labels = labelling[chosen]
        elif len(labelling) == 1:
            [self._labels] = labelling.values()
        elif labelling and not self.params.levels:
            raise InputError(f"labelsFrom: is required with several k8s sinks; choose one of: {some(labelling)}")
        elif not self.params.levels:
            raise InputError(
                f"a {self.scheduler} Topology only orders Node labels; "
                "add a sink with engine k8s to write them (labelsFrom), or set levels"
            )
        if self._labels:
            self._labels.keeps_depth = True

    def needed_facets(self) -> Collection[FacetName]:
        return () if self.params.levels else FACETS

    def check_facets(self, offered: Collection[FacetName]) -> None:
        keys = self._labels.keys if self._labels else None
        for key in self.params.levels:
            if keys and key in keys.claimed() and (facet := keys.facet_of(key)) not in offered:
                raise InputError(
                    f"levels: no Node will get {key}, since no provider finds the {facet}; add one that does"
                )

    async def plan(self, topology: Topology) -> Plan[Put]:
        objects, live = await self._read()
        name, found = self.params.name, live.get(self.params.name)
        levels, current = list(self.params.levels), _levels_of(found)
        warnings: list[str] = []
        if self._labels and not topology.unknown:
            labelling = await self._labels.labelling(topology)
            if not levels and not labelling.sets.labels:
                unlabelled = f"the sink {self._labels.context.name} labels no Node"
                if topology.nodes and not found:
                    raise UpstreamError(f"{unlabelled}; check its nodeSelector")
                return Plan(warnings=[f"{unlabelled}, so the Topology {name} is left as it is"])
            if not levels:
                best = labelling.levels()
                levels = current if self._still_serve(current, labelling, topology) else best
                await self._note_witness(levels, labelling)
                warnings += self._notes_on(levels, best, labelling)
            warnings += labelling.losses(levels)
        if found and found.deleting:
            warnings.append(f"the Topology {name} is being deleted; it is created again once {self.users} let it go")
        warnings += (
            f"the Topology {old.name} is no longer kept current; delete it once {self.users} name another"
            for old in live.values()
            if old.name != name and not old.deleting and objects.ownership.may_own(old)
        )
        # Levels that are right are not sent again, which keeps the aliases that KAI lets users add.
        spec = None if levels == current else {"levels": [{"nodeLabel": key} for key in levels]}
        put = objects.put(Wanted(name=name, spec=spec, shared=True), found)
        return Plan([put] if put else [], warnings=warnings)

    def _notes_on(self, levels: list[str], best: list[str], labelling: Labelling) -> Iterator[str]:
        name = self.params.name
        yield from labelling.omissions(levels)
        if unused := [key for key in best if key not in levels]:
            yield (
                f"the Topology {name} keeps its levels, although every node now has {', '.join(unused)}; "
                f"to use that, set levels, or change name and point {self.users} at the new one"
            )
        if levels != best and not labelling.described_by(levels):
            yield f"the nodes that had all levels of the Topology {name} have left; it waits for them"

    def _witness_of(self, levels: list[str]) -> str:
        witness = self.context.memory.recall(_Witness)
        return witness.node if witness and witness.levels == levels else ""

    def _still_serve(self, levels: list[str], labelling: Labelling, topology: Topology) -> bool:
        """Levels can seldom be edited and jobs name them, so they stay until the nodes that had them lose one."""
        node = self._witness_of(levels)
        return bool(labelling.described_by(levels) or (node and node not in topology.nodes))

    async def _note_witness(self, levels: list[str], labelling: Labelling) -> None:
        node, groups = self._witness_of(levels), labelling.described_by(levels)
        if groups and not any(node in names for names in groups):
            await self.context.memory.remember(_Witness(levels, groups[0][0]))

    async def apply(self, changes: Sequence[Put]) -> None:
        try:
            await write_all(self.context.clients, changes)
        except KubeError as error:
            if error.code != 422 or "mutable" not in error.detail:
                raise
            put, name = changes[0], self.params.name
            wanted = ", ".join(level["nodeLabel"] for level in (put.wanted.spec or {}).get("levels", ()))
            raise UpstreamError(
                f"the levels of the {self.scheduler} Topology {name} are immutable: it has "
                f"[{', '.join(_levels_of(put.live))}] and should have [{wanted}]. Change the name parameter and "
                f"point {self.users} at it; or, once nothing uses it, run kubectl delete "
                f"{put.objects.resource.full_name} {name} and it is created again; or set levels to keep it",
                transient=False,
            ) from error

    async def watch(self, wake: Wake) -> None:
        objects, _ = await self._read()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(objects.watch, wake)
            if self._labels:
                tasks.start_soon(self._labels.selector.watch, self.context.clients, wake)

    async def _read(self) -> tuple[Objects, Mapping[str, KubeObject]]:
        async with self._finding:
            objects = self._served = self._served or Objects(self.context, await self._served_resource())
        try:
            return objects, await objects.live()
        except TopocastError:
            # An upgrade may have taken this version away.
            self._served = None
            raise

    async def _served_resource(self) -> Resource:
        """The group's own list of versions would not do: some of Kueue's have served other kinds and not this one."""
        client, missing = await kube_client(self.context.clients), []
        for version in self.api_versions:
            resource = Resource(version, "topologies", "Topology")
            try:
                await client.request("list", resource, into=Stored, query={"limit": "1"})
            except KubeError as error:
                if error.code != 404:
                    raise
                missing.append(error)
            else:
                return resource
        raise missing[0]


def _levels_of(found: KubeObject | None) -> list[str]:
    return [level.get("nodeLabel", "") for level in found.spec.get("levels", ())] if found else []
