"""NVLink domains on Kubernetes: the broker's annotation or a label, with ComputeDomainCliques to fill the gaps."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.daemon_sets import running_pods
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.member_nodes import MemberNodes
from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.pods import KubePod
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.clients.kubernetes.stream import ObjectStream, Scope
from pipeline.errors import TopocastError, UpstreamError
from pipeline.mappings import updated, without
from pipeline.model.findings import Domains, Findings
from pipeline.model.inventory import Inventory, NodeKeys
from stages.discovery.providers.nvlink import CLIQUE_LABEL, Accelerator, SmiSource
from stages.discovery.providers.nvlink.health import REPORT, complaints_in
from stages.discovery.providers.nvlink.smi import QUERY, QUERY_SECONDS, gpu_error_in, is_domain, parse_clique
from stages.discovery.providers.on_node import NodeFacts

DOMAIN_ANNOTATION = "topograph.run/cluster-id"
# What is wrong with the NVLink of a GPU. A sound Node does not have it.
HEALTH_ANNOTATION = "topograph.run/nvlink-unhealthy"
CLIQUES = Resource("resource.nvidia.com/v1beta1", "computedomaincliques", "ComputeDomainClique")

_MAX_QUERY_BYTES = 1 << 22
_MAX_ANNOTATION = 300


class _Daemon(Struct, frozen=True, rename={"node": "nodeName", "clique": "cliqueID"}):
    node: str = ""
    clique: str = ""


class _Clique(Stored, frozen=True):
    daemons: list[_Daemon] | None = None


class NodeDomains:
    def __init__(self, accelerator: Accelerator, selector: Mapping[str, str], clients: Clients) -> None:
        self._accelerator, self._selector, self._clients = accelerator, selector, clients
        # A clique lists a Node only while a workload runs there, so leaving it proves nothing.
        self._filled: frozenset[str] = frozenset()
        self._members = MemberNodes(clients)
        self._domains: Mapping[str, str] = {}
        self._reasons: Mapping[str, str] = {}
        self._unhealthy: Mapping[str, str] = {}
        # The Node of each selected member that has no domain.
        self._gaps: Mapping[str, str] = {}

    def node_keys(self) -> NodeKeys:
        if label := self._accelerator.label:
            return NodeKeys(labels=frozenset({label, *self._selector}))
        return NodeKeys(frozenset(self._selector), frozenset({DOMAIN_ANNOTATION, HEALTH_ANNOTATION}))

    async def find(self, inventory: Inventory) -> Findings:
        await self._read_nodes(inventory)
        domains, reasons, gaps = self._domains, self._reasons, self._gaps
        cliques, gap = await self._cliques() if gaps else ({}, "")
        filled = {name: cliques[node] for name, node in gaps.items() if node in cliques} if cliques else {}
        self._filled = frozenset(filter(gaps.__contains__, self._filled)).union(filled)
        silent = self._filled.difference(filled)
        answered = without(inventory.members, silent)
        found = Domains(
            updated(domains, filled), reasons=reasons, partial=gap, answered=answered, unhealthy=self._unhealthy
        )
        return Findings(domains=found, silent=silent)

    async def _read_nodes(self, inventory: Inventory) -> None:
        names = await self._members.changes(inventory)
        domains, reasons, gaps, unhealthy = (dict[str, str | None].fromkeys(names) for _ in range(4))
        for name in filter(inventory.members.__contains__, names):
            if not (node := self._members.node_of(name)):
                reasons[name] = "there is no such Node"
            elif not node.matches(self._selector):
                reasons[name] = "the Node is outside the provider's nodeSelector"
            elif domain := self._domain_of(node):
                domains[name] = domain
            else:
                reasons[name], gaps[name] = self._why_none(), node.name
            if node and not self._accelerator.label:
                unhealthy[name] = node.annotations.get(HEALTH_ANNOTATION) or None
        self._domains, self._reasons = updated(self._domains, domains), updated(self._reasons, reasons)
        self._gaps, self._unhealthy = updated(self._gaps, gaps), updated(self._unhealthy, unhealthy)

    def _domain_of(self, node: KubeNode) -> str:
        if label := self._accelerator.label:
            return node.labels.get(label, "").strip()
        # Topograph's broker writes whatever nvidia-smi printed.
        return written if is_domain(written := node.annotations.get(DOMAIN_ANNOTATION, "").strip()) else ""

    def _why_none(self) -> str:
        if label := self._accelerator.label:
            advice = "check that it has multi-node NVLink and GPU Feature Discovery"
            return f"the Node has no label {label}; {advice if label == CLIQUE_LABEL else 'set it'}"
        return f"the Node has no NVLink domain in the annotation {DOMAIN_ANNOTATION} yet; its broker's log says why"

    async def _cliques(self) -> tuple[dict[str, str], str]:
        """The clique of each Node that is in exactly one, and why some may be missing."""
        wanted = self._accelerator.compute_domain_cliques
        if wanted is False or (wanted is None and self._accelerator.label not in ("", CLIQUE_LABEL)):
            return {}, ""
        found: dict[str, set[str]] = {}
        try:
            async for clique in ObjectStream(Scope(CLIQUES), _Clique).list(await kube_client(self._clients)):
                for daemon in clique.daemons or ():
                    if is_domain(daemon.clique):
                        found.setdefault(daemon.node, set()).add(daemon.clique)
        except KubeError as error:
            return {}, str(error) if wanted or error.code not in (403, 404) else ""
        return {node: min(cliques) for node, cliques in found.items() if len(cliques) == 1}, ""


class DevicePlugin:
    """The broker's way to `nvidia-smi`: the pod on its Node that has the driver."""

    def __init__(self, source: SmiSource, clients: Clients) -> None:
        self._source, self._clients = source, clients
        self._pod: KubePod | None = None

    async def look(self, node: str) -> NodeFacts:
        source = self._source
        # The pod is looked for again only after a failure, which spares a large cluster two requests in three.
        pod, self._pod = self._pod, None
        pod = pod or (await running_pods(self._clients, source.namespace, source.daemon_set, node=node)).get(node)
        if not pod:
            raise UpstreamError(f"DaemonSet {source.namespace}/{source.daemon_set} has no running pod on this Node")
        run = partial(
            exec_in_pod, self._clients, pod, container=source.container, timeout=QUERY_SECONDS, limit=_MAX_QUERY_BYTES
        )
        done = await run(QUERY)
        try:
            clique = parse_clique(done.check().text)
        except TopocastError as error:
            if not (said := gpu_error_in(done.text)):
                raise
            # The Node keeps the domain that it had.
            return NodeFacts({HEALTH_ANNOTATION: said[:_MAX_ANNOTATION]}, str(error))
        self._pod, said = pod, clique.error
        if clique.domain and not said:
            # The domain is worth having without the health.
            with suppress(TopocastError):
                said = complaints_in((await run(REPORT)).text)
        facts = {DOMAIN_ANNOTATION: clique.domain or None, HEALTH_ANNOTATION: said[:_MAX_ANNOTATION] or None}
        return NodeFacts(facts, clique.reason)
