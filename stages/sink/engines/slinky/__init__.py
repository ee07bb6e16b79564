"""Engine `slinky`: Slurm's topology file in a ConfigMap, for the slurmd pods that are Ready."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.names import label_value as label_value
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.clients.kubernetes.pods import KubePod, pod_cache
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, NODES
from pipeline.errors import InputError
from pipeline.model.facet import FacetName
from pipeline.model.topology import Topology
from pipeline.runtime.components import Engine, EngineContext, Plan, Target, Wake
from pipeline.runtime.state import REQUEST_PREFIX as REQUEST_PREFIX
from pipeline.runtime.state import Memory
from pipeline.supervision import compute
from stages.sink.engines.slinky.config_maps import ConfigMaps
from stages.sink.engines.slinky.dynamic import FILE, SPEC_ANNOTATION, annotation_patches, annotation_values
from stages.sink.engines.slinky.params import SlinkyParams
from stages.sink.engines.slinky.partitions import partition_nodes
from stages.sink.engines.slinky.workers import Workers, find_workers
from stages.sink.engines.slurm.layout import Layout
from stages.sink.engines.slurm.render import Rendered, Site, render
from stages.sink.engines.slurm.stable import Numbering
from stages.sink.engines.slurm.version import NEWEST, parse_version
from stages.sink.kubernetes.marks import Ownership
from stages.sink.kubernetes.objects import Wanted
from stages.sink.kubernetes.writes import Write, write_all

MAX_CONFIG_MAP_BYTES = 1 << 20


class Record(Struct, frozen=True):
    target: str
    numbering: Mapping[str, Numbering]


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
        self._planned: tuple[Mapping[str, KubePod], Layout] | None = None

    def targets(self) -> Sequence[Target]:
        targets = [Target(self._key_target)] if self._writes_map else []
        if self.params.use_dynamic_nodes:
            targets.append(Target(f"the Node annotation {SPEC_ANNOTATION}", self.params.node_selector))
        return targets

    def needed_facets(self) -> Collection[FacetName]:
        return self.params.needed_facets()

    async def plan(self, topology: Topology) -> Plan[Write]:
        params, clients = self.params, self.context.clients
        if not self.targets():
            return Plan(warnings=["with configUpdateMode none and no useDynamicNodes, there is nothing to write"])
        caches = await node_cache(clients), await pod_cache(clients, params.namespace, params.pod_selector)
        for cache in caches:
            await cache.filled()
        await self._ownership.load()
        live = (await self._maps.live()).get(params.topology_configmap_name)
        nodes, pods = caches[0].items.copy(), list(caches[1].items.values())
        asked = self.context.is_request
        size = max(len(pods), len(topology.nodes))
        workers = await compute(lambda: find_workers(topology, pods, nodes, params, asked=asked), size=size)
        old = live.data.get(params.topology_config_path) if live else None
        record = self.context.memory.recall(Record)
        site = Site(
            version=parse_version(params.slurm_version) or NEWEST,
            members=await self._members(workers),
            numbering=record.numbering if record and record.target == self._key_target else {},
            existing=old.encode() if old else None,
            skeleton=params.config_update_mode == "skeleton-only",
        )
        size = max(size, len(nodes)) + params.listed_nodes()
        rendered = await compute(lambda: render(workers.topology, params, site), size=size)
        self._planned = workers.pods, rendered.layout
        writes, warnings = await compute(lambda: self._annotations(rendered, workers, pods, nodes, old), size=size)
        await self._ownership.save()
        if self._writes_map and rendered.text != old:
            writes[:0] = filter(None, [self._maps.put(self._wanted(rendered.text, live), live, step=FILE)])
        if rendered.numbering != site.numbering:
            record = Record(self._key_target, rendered.numbering)
            writes.append(
                Remember(f"the block numbering of {self._key_target}", memory=self.context.memory, record=record)
            )
        if misnamed := params.misnamed(params.topology_config_path):
            warnings.append(misnamed)
        return Plan(writes, warnings=[*workers.warnings, *rendered.warnings, *warnings])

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
                members[name] = [node for node, pod in workers.pods.items() if entry.pod_selector.matches(pod.labels)]
        return members

    def _annotations(
        self,
        rendered: Rendered,
        workers: Workers,
        pods: Sequence[KubePod],
        nodes: Mapping[str, KubeNode],
        old: str | None,
    ) -> tuple[list[Write], list[str]]:
        values: dict[str, str] = {}
        hosts: set[str] = set()
        warnings: list[str] = []
        if self.params.use_dynamic_nodes:
            values, warnings = annotation_values(rendered.layout, workers.pods, None if self._writes_map else old)
            # Pods that are not Ready count too: a place that the file lacks would keep them so.
            hosts = {
                pod.node for pod in pods if pod.node in nodes and nodes[pod.node].matches(self.params.node_selector)
            }
        for node in nodes.values():
            self._ownership.review_node(node.uid, node.annotations, is_selected=node.name in hosts)
        patches = annotation_patches(
            nodes.values(), values, hosts, ownership=self._ownership, file_target=self._map_target
        )
        return [*patches], warnings

    def _wanted(self, text: str, live: KubeObject | None) -> Wanted:
        params = self.params
        data = {**(live.data if live else {}), params.topology_config_path: text}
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
            data={params.topology_config_path: text},
            stamps={f"topograph.run/{key}": value for key, value in stamps.items() if value},
            shared=True,
        )

    async def apply(self, changes: Sequence[Write]) -> None:
        await write_all(self.context.clients, changes)

    async def watch(self, wake: Wake) -> None:
        params, clients = self.params, self.context.clients
        if not self.targets():
            return
        nodes, pods = await node_cache(clients), await pod_cache(clients, params.namespace, params.pod_selector)
        labels = (*params.node_selector, params.accelerator_domain_source_label)
        await self._ownership.load()
        annotations = (SPEC_ANNOTATION, self._ownership.marks.annotation) if params.use_dynamic_nodes else ()

        def node_changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if not old or not new or old.uid != new.uid or any(old.labels.get(k) != new.labels.get(k) for k in labels):
                wake(drift=False)
            elif any(nodes.with_own_edits(old, new).annotations.get(k) != new.annotations.get(k) for k in annotations):
                wake()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(nodes.follow, node_changed)
            tasks.start_soon(pods.follow, lambda old, new: wake(drift=False))
            tasks.start_soon(self._maps.watch, wake)

    def explain(self, node: str, topology: Topology) -> str | None:
        if not self._planned:
            return "its place depends on the slurmd pods; ask a running server, with --server"
        pods, layout = self._planned
        said = [
            f"Slurm node {name} is {layout.explain(name)}" for name, pod in pods.items() if node in (pod.node, name)
        ]
        return "; ".join(said) or "not listed, as no Ready slurmd pod runs on it"
