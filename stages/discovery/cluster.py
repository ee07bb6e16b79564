"""What a feed discovers with: its list of nodes, its providers with whom each speaks for, and its overrides."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.errors import Failure, TopocastError
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.findings import Findings
from pipeline.model.inventory import CLIQUE_LABEL, Inventory
from pipeline.model.overrides import Override, excluded_nodes
from pipeline.model.pools import Pool, resolved
from pipeline.model.roster import Roster
from pipeline.runtime.components import Provider
from pipeline.runtime.messages import Answer, Listing, Scope
from pipeline.supervision import attempt
from stages.discovery.inventory import NodeList

Selector = Mapping[str, str]


class ProviderEntry(Struct, frozen=True):
    id: str
    provider: Provider[Any]
    facets: tuple[FacetName, ...] = FACETS
    # Either may limit whom it speaks for.
    nodes: frozenset[str] | None = None
    selector: Selector = {}
    is_lone: bool = True

    @property
    def reads_clique(self) -> bool:
        return CLIQUE_LABEL in self.provider.node_keys().labels


class PoolEntry(Struct, frozen=True):
    """A configured pool. Unless it names its nodes, the selector or the partition gives them."""

    pool: Pool
    selector: Selector = {}
    partition: str = ""


class Cluster(Struct, frozen=True):
    clients: Clients
    # The first that places a node wins.
    providers: Sequence[ProviderEntry]
    # `None` if the providers list the nodes themselves.
    node_list: NodeList | None = None
    # Each with the selector that gives its nodes, unless it names them.
    overrides: Sequence[tuple[Override, Selector]] = ()
    pools: Sequence[PoolEntry] = ()

    async def list(self) -> Listing:
        roster = await self.node_list.roster() if self.node_list else None
        scopes = [
            Scope(one.id, one.facets, await self._nodes_of(one), one.is_lone, one.reads_clique)
            for one in self.providers
        ]
        overrides = [
            replace(override, nodes=await self._matching(selector)) if selector else override
            for override, selector in self.overrides
        ]
        if roster and self._lists_kubernetes and all(scope.nodes is not None for scope in scopes):
            unselected = frozenset(roster.machines).difference(*(scope.nodes or () for scope in scopes))
            roster = replace(roster, unselected=unselected)
        pools = [await self._pool(entry, roster) for entry in self.pools]
        return Listing(scopes, roster, overrides, pools=resolved(pools, roster.by_gpu if roster else {}))

    async def ask(self, entry: ProviderEntry, listing: Listing, *, started: int, timeout: float) -> Answer:
        scope, roster = listing.scopes[self.providers.index(entry)], listing.roster
        inventory: Inventory | None = None

        async def discover() -> Findings:
            nonlocal inventory
            if self.node_list and roster:
                names = None if scope.nodes is None else scope.nodes.intersection(roster.machines)
                if excluded := excluded_nodes(listing.overrides):
                    names = (frozenset(roster.machines) if names is None else names) - excluded
                inventory = await self.node_list.inventory(entry.provider, roster, names)
                inventory = replace(inventory, with_gpus=listing.with_gpus)
                if not entry.is_lone:
                    inventory = replace(inventory, fixed=False)
                    # A pool may be scaled to zero, and its API need not be asked about nobody.
                    if not inventory.members:
                        return Findings.nothing(entry.facets)
            if not isinstance(findings := await entry.provider.discover(inventory), Findings):
                raise TopocastError(f"provider {entry.id} returned {type(findings).__name__} in place of Findings")
            return findings

        findings = await attempt(discover, what=f"discovery by {entry.id}", timeout=timeout)
        if isinstance(findings, Findings):
            findings = _total_failure(findings, entry.facets) or findings
        return Answer(started, findings, scope, inventory, roster, time.time())

    @property
    def uses_kubernetes(self) -> bool:
        selects = any(selector for _, selector in self.overrides) or any(entry.selector for entry in self.providers)
        selects = selects or any(entry.selector for entry in self.pools)
        return self._lists_kubernetes or selects or any(entry.provider.uses_kubernetes for entry in self.providers)

    @property
    def _lists_kubernetes(self) -> bool:
        return bool(self.node_list and self.node_list.uses_kubernetes)

    async def _pool(self, entry: PoolEntry, roster: Roster | None) -> Pool:
        nodes = await self._matching(entry.selector) if entry.selector else entry.pool.nodes
        if roster and entry.partition:
            nodes = roster.partitions.get(entry.partition, frozenset())
        return replace(entry.pool, nodes=nodes.intersection(roster.machines) if roster else nodes)

    async def _nodes_of(self, entry: ProviderEntry) -> frozenset[str] | None:
        nodes = entry.nodes
        for selector in (entry.selector, entry.provider.node_selector() if self._lists_kubernetes else {}):
            if selector:
                matching = await self._matching(selector)
                nodes = matching if nodes is None else nodes & matching
        return nodes

    async def _matching(self, selector: Selector) -> frozenset[str]:
        from pipeline.clients.kubernetes.nodes import node_cache

        cache = await node_cache(self.clients)
        await cache.filled()
        return frozenset(name for name, node in cache.items.items() if node.matches(selector))


def _total_failure(findings: Findings, wanted: Sequence[FacetName]) -> Failure | None:
    facets = [facet for name in wanted if (facet := getattr(findings, name)) is not None]
    failures = [facet for facet in facets if isinstance(facet, Failure)]
    return Failure.joined(failures) if failures and len(failures) == len(facets) else None
