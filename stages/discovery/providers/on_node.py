"""What a provider can have the broker find out on each Node, and how it reads the answers back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.model.inventory import Inventory


class NodeFacts(Struct, frozen=True):
    # `None` removes the annotation.
    annotations: Mapping[str, str | None] = {}
    # What the Node does not have yet, if anything. The broker then looks again sooner.
    lacking: str = ""


class LooksOnNode(ABC):
    @abstractmethod
    async def look_on_node(self, name: str) -> NodeFacts:
        """Runs in the broker of that Node. If it raises, the annotations stay as they are."""


async def nodes_of(
    inventory: Inventory, selector: Mapping[str, str], clients: Clients
) -> tuple[dict[str, KubeNode], dict[str, str]]:
    """Each member's Node, and for the members that have none within `selector`, the reason."""
    cache = await node_cache(clients)
    await cache.filled()
    nodes: dict[str, KubeNode] = {}
    reasons: dict[str, str] = {}
    for name, identity in inventory.members.items():
        # A list made for Slurm gives the Node's name as the instance.
        node = cache.items.get(name) or cache.items.get(identity.instance)
        if node and node.matches(selector):
            nodes[name] = node
        else:
            reasons[name] = "the Node is outside the provider's nodeSelector" if node else "there is no such Node"
    return nodes, reasons
