"""The cluster's Nodes, from the Node cache."""

from collections.abc import Mapping
from functools import partial
from itertools import compress
from typing import Any

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.mappings import Derived
from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Identity, Inventory
from pipeline.model.pools import PRODUCT_LABEL, UNNAMED_GPU, grouped
from pipeline.model.roster import Roster, machine_of
from pipeline.runtime.components import Provider
from stages.discovery.inventory import NodeList, NodeMetadata


class KubernetesNodes(NodeList):
    """Most discoveries follow a change to one label, and then get the same roster and inventory as the last one."""

    uses_kubernetes = True

    def __init__(self, clients: Clients, metadata: NodeMetadata | None) -> None:
        self._clients, self._metadata = clients, metadata
        self._nodes: Mapping[str, KubeNode] = {}
        self._roster = Derived(_roster_row, _roster_of)
        self._inventories: dict[Provider[Any], Derived[KubeNode, Identity | str, Inventory]] = {}

    async def roster(self) -> Roster:
        cache = await node_cache(self._clients)
        await cache.filled()
        self._nodes = cache.snapshot()
        return self._roster.of(self._nodes)

    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        if provider not in self._inventories:
            identify = partial(_from_metadata, self._metadata) if self._metadata else partial(_identify, provider)
            self._inventories[provider] = Derived(identify, Inventory.of_answers)
        nodes = self._nodes
        if names is not None:
            nodes = dict(compress(nodes.items(), map(names.__contains__, nodes)))
        return self._inventories[provider].of(nodes).with_offline(roster.down)


def _roster_row(node: KubeNode) -> tuple[str, bool, bool, str]:
    product = node.lasting_labels.get(PRODUCT_LABEL, UNNAMED_GPU if node.has_gpus else "")
    return machine_of(node.uid), node.ready, node.has_gpus, product


def _roster_of(nodes: Mapping[str, tuple[str, bool, bool, str]]) -> Roster:
    return Roster(
        {name: machine for name, (machine, _, _, _) in nodes.items()},
        down=frozenset(name for name, (_, ready, _, _) in nodes.items() if not ready),
        with_gpus=frozenset(name for name, (_, _, has_gpus, _) in nodes.items() if has_gpus),
        by_gpu=grouped((name, product) for name, (_, _, _, product) in nodes.items()),
    )


def _from_metadata(metadata: NodeMetadata, node: KubeNode) -> Identity | str:
    values = []
    for place in (metadata.instance_id, metadata.region):
        value = (node.labels if place.type == "label" else node.annotations).get(place.key, "").strip()
        if not value:
            return f"the Node lacks the {place.type} {place.key}, which nodeMetadata names; set it"
        values.append(value)
    return Identity(*values)


def _identify(provider: Provider[Any], node: KubeNode) -> Identity | str:
    instance = node.annotations.get(INSTANCE_ANNOTATION, "").strip()
    region = node.annotations.get(REGION_ANNOTATION, "").strip()
    if instance and region:
        return Identity(instance, region)
    found = provider.identify_node(node)
    return found if isinstance(found, str) else Identity(instance or found.instance, region or found.region)
