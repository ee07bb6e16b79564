"""The taint that keeps pods off a new Node until it has all of its labels."""

import time
from collections.abc import Collection, Mapping
from heapq import nsmallest
from shlex import quote

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.conditions import Command, Condition
from pipeline.mappings import Derived
from pipeline.model.facet import DOMAINS, FABRIC, FacetName
from pipeline.model.pools import Pool
from pipeline.model.topology import Topology
from pipeline.text import counted, one_line
from stages.sink.kubernetes.writes import Write

WAIT_SECONDS = 600.0
_MAX_TOLD = 20


class Untaint(Write, frozen=True, kw_only=True):
    node: KubeNode
    taint: str
    # It is made only while the Node has these.
    labels: Mapping[str, str]

    def describe(self) -> str:
        return f"node {self.name}\n- taint {self.taint}"

    async def make(self, clients: Clients) -> None:
        await (await node_cache(clients)).remove_taint(self.name, self.node.uid, self.taint, if_labelled=self.labels)


class StartupTaint:
    def __init__(self, key: str) -> None:
        self.key = key
        self._names = Derived[KubeNode, bool, list[str]](
            lambda node: key in node.taints, lambda rows: [name for name, is_tainted in rows.items() if is_tainted]
        )
        self._nodes: Mapping[str, KubeNode] = {}
        # By UID.
        self._since: dict[str, float] = {}

    def tainted(self, nodes: Mapping[str, KubeNode]) -> list[KubeNode]:
        """A taint has no time of its own. A Node that has it when it is first seen is taken to have come with it."""
        found = [nodes[name] for name in self._names.of(nodes)] if self.key else []
        self._since = {node.uid: self._since.get(node.uid) or self._start_of(node) for node in found}
        self._nodes = nodes
        return found

    def _start_of(self, node: KubeNode) -> float:
        before = self._nodes.get(node.name)
        return time.time() if before and before.uid == node.uid else node.created

    def removal(self, node: KubeNode, labels: Mapping[str, str]) -> Untaint:
        target, needs = f"the taint of node {node.name}", frozenset({f"node {node.name}"})
        return Untaint(target, name=node.name, node=node, taint=self.key, labels=labels, step=1, needs=needs)

    def conditions(self, waiting: Collection[tuple[KubeNode, str]]) -> list[Condition]:
        """For the Nodes that have waited longest, each of which comes with why."""
        conditions = []
        for node, why in nsmallest(_MAX_TOLD, waiting, key=lambda pair: self._since[pair[0].uid]):
            message = f"{node.name} has had the taint {self.key} for over ten minutes, and takes no pods: {why}"
            if len(waiting) > _MAX_TOLD:
                message += f" ({counted(len(waiting), 'Node')} wait in all)"
            command, since = Command(f"show --node {quote(node.name)}"), self._since[node.uid]
            conditions.append(
                Condition("sink-needs-action", node.name, one_line(message), command, since, WAIT_SECONDS)
            )
        return conditions


class Expectations:
    """What a new Node should have, by its pool. Its drivers may not run yet, so its own lack of GPUs says nothing."""

    def __init__(
        self, topology: Topology, nodes: Mapping[str, KubeNode], offered: Collection[FacetName], taint: str, source: str
    ) -> None:
        self._topology, self._nodes, self._offered = topology, nodes, offered
        self._taint, self._source = taint, source
        self._known: dict[tuple[str, FacetName], bool] = {}

    def lack_of(self, node: KubeNode) -> str:
        """Why its labels are not yet complete. Empty if they are."""
        topology, name = self._topology, node.name
        if topology.unknown_facets(name, node.uid):
            return topology.unknown.explain() or "no discovery has seen it yet"
        if name not in topology.nodes and name not in topology.unplaced:
            return "the topology does not list it; check the provider's nodeSelector"
        if (correction := topology.corrections.get(name)) and correction.excluded:
            return ""
        pool = next((one for one in topology.pools if name in one.nodes and not one.is_vague), None)
        why = f"; {unplaced.reason}" if (unplaced := topology.unplaced.get(name)) else ""
        if not self._has(name, FABRIC) and self._needs_path(node, pool):
            return f"it has no place on the fabric{why}"
        if not self._has(name, DOMAINS) and self._needs_domain(name, pool):
            return f"it has no accelerator domain{why}. If it is to have none, put it in a pool with domainSize: 0"
        return ""

    def _has(self, name: str, facet: FacetName) -> bool:
        placed, node = self._topology.nodes.get(name), self._nodes.get(name)
        if facet == FABRIC:
            return bool(placed and placed.path)
        return bool((placed and placed.domain) or (node and node.labels.get(self._source, "").strip()))

    def _needs_path(self, node: KubeNode, pool: Pool | None) -> bool:
        if FABRIC not in self._offered:
            return False
        if not pool or self._any_has(pool, FABRIC):
            return True
        is_first = all(self._taint in self._nodes[name].taints for name in pool.nodes if name in self._nodes)
        return is_first and (node.has_gpus or pool.domain_size != 0)

    def _needs_domain(self, name: str, pool: Pool | None) -> bool:
        topology = self._topology
        if DOMAINS not in self._offered and not self._source:
            return False
        if pool and (has_domains := topology.has_domains(pool)) is not None:
            return has_domains
        if name in topology.nodes and any(one.is_nominal and name in one.answered for one in topology.seen_domains):
            return False
        if pool:
            return self._any_has(pool, DOMAINS)
        # It may yet turn out to be of any pool.
        return (
            name not in topology.nodes or any(one.domain_size for one in topology.pools) or self._any_has(None, DOMAINS)
        )

    def _any_has(self, pool: Pool | None, facet: FacetName) -> bool:
        if (key := (pool.name if pool else "", facet)) not in self._known:
            self._known[key] = any(self._has(name, facet) for name in (pool.nodes if pool else self._nodes))
        return self._known[key]
