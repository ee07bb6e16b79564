"""The cluster's Nodes, from the Node cache."""

from typing import Any

from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.model.inventory import INSTANCE_ANNOTATION, REGION_ANNOTATION, Identity, Inventory
from pipeline.runtime.components import Provider
from stages.discovery.inventory import NodeMetadata


async def kubernetes_nodes(provider: Provider[Any], metadata: NodeMetadata | None) -> Inventory:
    cache = await node_cache(provider.context.clients)
    await cache.filled()
    selector = provider.node_selector()
    nodes = [node for name in sorted(cache.items) if (node := cache.items[name]).matches(selector)]
    members: dict[str, Identity] = {}
    skipped: dict[str, str] = {}
    for node in nodes:
        answer = _from_metadata(node, metadata) if metadata else _identify(node, provider)
        if isinstance(answer, str):
            skipped[node.name] = answer
        else:
            members[node.name] = answer
    return Inventory.of(members, skipped, frozenset(node.name for node in nodes if not node.ready))


def _from_metadata(node: KubeNode, metadata: NodeMetadata) -> Identity | str:
    values = []
    for place in (metadata.instance_id, metadata.region):
        value = (node.labels if place.type == "label" else node.annotations).get(place.key, "").strip()
        if not value:
            return f"the Node lacks the {place.type} {place.key}, which nodeMetadata names; set it"
        values.append(value)
    return Identity(*values)


def _identify(node: KubeNode, provider: Provider[Any]) -> Identity | str:
    instance = node.annotations.get(INSTANCE_ANNOTATION, "").strip()
    region = node.annotations.get(REGION_ANNOTATION, "").strip()
    if instance and region:
        return Identity(instance, region)
    found = provider.identify_node(node)
    return found if isinstance(found, str) else Identity(instance or found.instance, region or found.region)
