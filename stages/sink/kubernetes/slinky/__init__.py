"""Engine `slinky`: Slurm's topology file in a ConfigMap, for the slurmd pods."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.pods import KubePod, pod_cache
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, NODES
from pipeline.errors import InputError, TopocastError, UpstreamError
from pipeline.mappings import Inputs, only
from pipeline.model.facet import DOMAINS, FacetName
from pipeline.model.topology import Topology
from pipeline.model.workload import Partition
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.state.store import Memory
from pipeline.supervision import compute
from stages.sink.kubernetes.marks import SINK_LABEL, Ownership
from stages.sink.kubernetes.objects import Wanted
from stages.sink.kubernetes.reconciler import Reconciler
from stages.sink.kubernetes.selection import follow_nodes
from stages.sink.kubernetes.slinky.config_maps import ConfigMaps
from stages.sink.kubernetes.slinky.dynamic import (
    ANNOTATIONS,
    FILE,
    SPEC_ANNOTATION,
    annotation_patch,
    annotation_values,
)
from stages.sink.kubernetes.slinky.params import SlinkyParams
from stages.sink.kubernetes.slinky.read_back import ReadBack
from stages.sink.kubernetes.slinky.scontrol import all_partitions, partition_nodes
from stages.sink.kubernetes.slinky.workers import Cluster, Workers, find_workers
from stages.sink.kubernetes.writes import Write, write_all
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.layout import Layout
from stages.sink.slurm.memo import Memo, Start
from stages.sink.slurm.previous import File, aliases_in
from stages.sink.slurm.render import Rendered, render
from stages.sink.slurm.version import NEWEST, parse_version

MAX_CONFIG_MAP_BYTES = 1 << 20
COPY_SUFFIX = ".before-topocast"


class Record(Struct, frozen=True):
    target: str
    memo: Memo


class Remember(Write, frozen=True, kw_only=True):
    memory: Memory
    record: Record

    def describe(self) -> str:
        return f"remember {self.target}"

    async def make(self, clients: Clients) -> None:
        await self.memory.remember(self.record)


class SlinkyEngine(Engine[SlinkyParams, Write]):
    uses_kubernetes = True

    def __init__(self, params: SlinkyParams, context: EngineContext) -> None:
        super().__init__(params, context)
        self._maps = ConfigMaps(context, CONFIG_MAPS.within(params.namespace), name=params.topology_configmap_name)
        self._map_target = self._maps.target(params.topology_configmap_name)
        self._key_target = f"the key {params.topology_config_path} of {self._map_target}"
        self._ownership = Ownership(context, NODES)
        self._writes_map = params.config_update_mode != "none"
        self._planned: tuple[Mapping[str, KubePod], Rendered] | None = None
        self._workers, self._cache = Workers(), RenderCache(is_on=not context.is_request)
        # The last text, with the inputs that give it once it is written.
        self._rendered: tuple[Topology, Site, Rendered] | None = None
        self._reconciler = Reconciler()
        # Known only where the sink has to look one of them up anyway.
        self._partitions: Mapping[str, Partition] = {}
        self._read_back = ReadBack(context.clients, params.namespace, self._key_target)
        self._reads_back = self._writes_map and not (context.is_request or context.is_dry_run)

    def targets(self) -> Sequence[Target]:
        targets = [Target(self._key_target)] if self._writes_map else []
        if self.params.use_dynamic_nodes:
            targets.append(Target(f"the Node annotation {SPEC_ANNOTATION}", self.params.node_selector))
        return targets

    def needed_facets(self) -> Collection[FacetName]:
        return [facet for facet in self.params.needed_facets() if facet != DOMAINS or not self.params.domain_label()]

    def check_facets(self, offered: Collection[FacetName]) -> None:
        self.params.check_facets({*offered, DOMAINS} if self.params.domain_label() else offered)

    async def plan(self, topology: Topology) -> Plan[Write]:
        params, is_request = self.params, self.context.is_request
        if not self.targets():
            return Plan(warnings=["with configUpdateMode none and no useDynamicNodes, there is nothing to write"])
        workers = await self._find_workers(topology)
        if not (topology.nodes or workers.topology.nodes or is_request):
            return Plan(warnings=["no node has a place, and Slurm loads no empty topology, so the last one stays"])
        self._check(workers)
        live, key = (await self._maps.live()).get(params.topology_configmap_name), params.topology_config_path
        old, record = live.data.get(key) if live else None, self._record()
        await self._ownership.load()
        memo, is_ours = record.memo if record else Memo(), bool(record) or self._is_marked(live)
        content, pool = (old or "").encode(), self.context.pool
        start = Start.of(content, key, memo, params, topology.pools, self._cache, limit=pool, is_ours=is_ours)
        rendered = await self._render(workers.topology, await self._site(start, workers))
        rendered = start.unless_pointless(rendered, workers.topology, {})
        self._planned = workers.slurm.pods, rendered
        writes, warnings = await self._annotations(rendered.layout, workers, old)
        plan = Plan(
            [*writes, *self._remembering(start.after(rendered), memo)],
            warnings=[*workers.warnings, *start.warnings, *rendered.warnings, *warnings, *self._misnamed()],
            attention=rendered.attention,
        )
        if not self._writes_map or rendered.text == old:
            return plan
        data = {key: rendered.text} | ({} if is_ours or is_request else self._copy_of(live))
        return replace(
            plan,
            changes=[*filter(None, [self._maps.put(self._wanted(data, live), live, step=FILE)]), *plan.changes],
            cause=start.cause,
            trials=cache(partial(start.trials, rendered, workers.topology, {})),
        )

    def _record(self) -> Record | None:
        record = self.context.memory.recall(Record)
        return record if record and record.target == self._key_target else None

    def _is_marked(self, live: KubeObject | None) -> bool:
        return bool(live and live.labels.get(SINK_LABEL) == self._ownership.marks.sink)

    def _misnamed(self) -> list[str]:
        return [*filter(None, [self.params.misnamed(self.params.topology_config_path)])]

    def _remembering(self, after: Memo, before: Memo) -> Iterator[Write]:
        if after != before:
            yield Remember(
                f"the names and sizes in {self._key_target}",
                memory=self.context.memory,
                record=Record(self._key_target, after),
                step=ANNOTATIONS,
                needs=frozenset({self._map_target}),
            )

    async def _site(self, start: Start, workers: Workers) -> Site:
        params, is_unattended = self.params, not self.context.is_request
        has_machines = is_unattended and workers.machines.nodes and workers.cluster.names_nodes()
        return Site(
            version=parse_version(params.slurm_version) or NEWEST,
            members=await self._members(workers),
            written=start.written,
            file=start.file,
            adopted_default=start.memo.adopted_default,
            skeleton=params.config_update_mode == "skeleton-only",
            unattended=is_unattended,
            machines=workers.machines if has_machines else None,
            slurm_nodes=workers.slurm.partitions if is_unattended else None,
            named_units=None if params.use_dynamic_nodes else frozenset(),
            cache=self._cache,
        )

    async def plan_recovery(self, topology: Topology) -> Plan[Write]:
        """slurmctld does not start without its file, so a missing one is created from what was saved."""
        params = self.params
        record = self.context.memory.recall(Record)
        if not (self._writes_map and topology.nodes and record):
            return Plan()
        live = (await self._maps.live()).get(params.topology_configmap_name)
        if live and params.topology_config_path in live.data:
            return Plan()
        return Plan([write for write in (await self.plan(topology)).changes if write.step == FILE])

    async def _find_workers(self, topology: Topology) -> Workers:
        params, clients, before = self.params, self.context.clients, self._workers
        nodes, pods = await node_cache(clients), await pod_cache(clients, params.namespace, params.pod_selector)
        await nodes.filled()
        await pods.filled()
        cluster = Cluster(topology, pods.snapshot(), nodes.snapshot())
        size = 0 if cluster.pods is before.cluster.pods else max(len(cluster.pods), len(topology.nodes))
        step = partial(find_workers, cluster, before, params, is_request=self.context.is_request)
        self._workers = await compute(step, size=size)
        return self._workers

    async def _render(self, topology: Topology, site: Site) -> Rendered:
        """Most plans follow the sink's own write, or a change to a pod or Node that does not concern the text."""
        # With a memory, the file matters only for the topologies that others keep in it.
        others = [section for section in site.file.sections if section.name not in site.written]
        inputs = replace(site, file=File(others)) if site.written else site
        if self._rendered and self._rendered[:2] == (topology, inputs):
            return self._rendered[2]
        # Once the cache is warm the work is for each group, and a thread would only slow the other sinks' writes.
        size = len(topology.places if self._rendered else topology.nodes) + self.params.listed_nodes()
        rendered = await compute(partial(render, topology, self.params, site), size=size)
        self._rendered = (
            topology,
            replace(inputs, written=rendered.written, adopted_default=rendered.adopted_default),
            rendered,
        )
        return rendered

    def _check(self, workers: Workers) -> None:
        params = self.params
        pod = "Ready pod" if self.context.is_request else "pod"
        if not workers.slurm.known_as:
            raise UpstreamError(
                f"no {pod} with a Slurm name matches {params.pod_selector.text()} in namespace {params.namespace}"
                f"{' on a Node in nodeSelector' if params.node_selector else ''}, so nothing is written; "
                "check podSelector"
            )
        if (label := params.domain_label()) and not any(place.domain for place in workers.topology.places):
            raise UpstreamError(f"no Node with a {pod} of slurmd has the label {label}, so there are no domains")

    def _copy_of(self, live: KubeObject | None) -> dict[str, str]:
        """The text that someone else wrote, under a key beside it."""
        key = self.params.topology_config_path
        if not live or key + COPY_SUFFIX in live.data:
            return {}
        return {key + COPY_SUFFIX: live.data[key]} if live.data.get(key) else {}

    async def _members(self, workers: Workers) -> dict[str, list[str]]:
        members, partitions = {}, {}
        for name, entry in self.params.topologies.items():
            if entry.asks_partition:
                if (partition := entry.partition) not in partitions:
                    partitions[partition] = await partition_nodes(
                        self.context.clients, self.params.namespace, partition
                    )
                members[name] = partitions[partition]
            elif not entry.pod_selector.empty:
                members[name] = [
                    node for node, pod in workers.slurm.pods.items() if entry.pod_selector.matches(pod.labels)
                ]
        if partitions and not self.context.is_request:
            # The last answer is better than a file that lacks their nodes.
            with suppress(TopocastError):
                self._partitions = await all_partitions(self.context.clients, self.params.namespace)
        for one in self._partitions.values():
            if one.topology in self.params.topologies:
                members[one.topology] = [*members.get(one.topology, ()), *sorted(one.nodes)]
        return members

    async def _annotations(self, layout: Layout, workers: Workers, old: str | None) -> tuple[list[Write], list[str]]:
        ownership, nodes, slurm = self._ownership, workers.cluster.nodes, workers.slurm
        await ownership.load()
        values: dict[str, str] = {}
        warnings: list[str] = []
        if self.params.use_dynamic_nodes:
            step = partial(annotation_values, layout, slurm.pods, None if self._writes_map else old)
            values, warnings = await compute(step, size=len(slurm.pods))
        is_dynamic, file_target = self.params.use_dynamic_nodes, self._map_target

        def writes_for(names: list[str]) -> Iterator[Write | None]:
            for node in only(nodes, names).values():
                is_host = node.name in slurm.hosts
                ownership.review_node(node, is_selected=is_host)
                yield annotation_patch(
                    node, values.get(node.name), ownership, file_target, is_host=is_host and is_dynamic
                )

        patches = await self._reconciler.plan(Inputs((nodes, values, slurm.hosts)), writes_for)
        await ownership.save()
        return patches, warnings

    def _wanted(self, own: Mapping[str, str], live: KubeObject | None) -> Wanted:
        params, data = self.params, {**(live.data if live else {}), **own}
        if (size := sum(len(value.encode()) for value in data.values())) > MAX_CONFIG_MAP_BYTES:
            raise InputError(
                f"{self._map_target} would hold {size:,} bytes, over the ConfigMap limit of 1 MiB; move its other keys "
                "elsewhere, or use useDynamicNodes with configUpdateMode: skeleton-only"
            )
        stamps = {
            "engine": "slinky",
            "topology-managed-by": "topograph",
            "last-updated": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "slurm-namespace": params.namespace,
            "plugin": params.plugin,
            "block-sizes": ",".join(map(str, params.block_sizes)),
        }
        return Wanted(
            name=params.topology_configmap_name,
            data=own,
            stamps={f"topograph.run/{key}": value for key, value in stamps.items() if value},
            shared=True,
        )

    async def apply(self, changes: Sequence[Write]) -> None:
        await write_all(self.context.clients, changes)

    async def read_back(self, plan: Plan[Write]) -> Plan[Write]:
        if plan.pending or not (self._reads_back and self._planned):
            return replace(plan, is_compared=False)
        return await self._read_back.judged(plan, self._planned[1], self._workers)

    async def watch(self, wake: Wake) -> None:
        params, clients = self.params, self.context.clients
        if not self.targets():
            return
        pods = await pod_cache(clients, params.namespace, params.pod_selector)

        def has_drifted(old: KubeNode, new: KubeNode) -> bool:
            is_edited = old.annotations.get(SPEC_ANNOTATION) != new.annotations.get(SPEC_ANNOTATION)
            return params.use_dynamic_nodes and (is_edited or self._ownership.has_other_mark(old, new))

        reads = (*params.node_selector, params.accelerator_domain_source_label)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(follow_nodes, clients, wake, reads=reads, has_drifted=has_drifted))
            tasks.start_soon(pods.follow, lambda old, new: wake(drift=False))
            tasks.start_soon(self._maps.watch, wake)
            if self._reads_back:
                tasks.start_soon(self._read_back.watch, partial(wake, drift=False))

    async def text(self, topology: Topology) -> str:
        plan = await self.plan(topology)
        if not self._planned:
            raise TopocastError("; ".join(plan.warnings))
        return self._planned[1].text

    def switch_names(self, topology: Topology) -> Mapping[str, str]:
        record = None if self._rendered else self.context.memory.recall(Record)
        return aliases_in(self._rendered[2].written if self._rendered else record.memo.written if record else {})

    def explain(self, node: str, topology: Topology) -> str | None:
        if not self._planned:
            return "its place depends on the slurmd pods; ask a running server, with --server"
        pods, layout = self._planned[0], self._planned[1].layout
        said = [
            f"Slurm node {name} is {layout.explain(name)}" for name, pod in pods.items() if node in (pod.node, name)
        ]
        return "; ".join(said) or "not listed, as no slurmd pod runs on it"
