"""Follows the Kubernetes Nodes of an inventory, so that a provider reads again only those that have changed."""

from collections.abc import Mapping

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.mappings import differing
from pipeline.model.inventory import Identity, Inventory


class MemberNodes:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._members: Mapping[str, Identity] = {}
        # All Nodes, members or not, as of the last `changes`.
        self.nodes: Mapping[str, KubeNode] = {}
        # The members whose Node is not named as they are. A list made for Slurm gives that name as the instance.
        self._by_instance: set[str] = set()

    def node_of(self, name: str) -> KubeNode | None:
        identity = self._members.get(name)
        return (self.nodes.get(name) or self.nodes.get(identity.instance)) if identity else None

    async def changes(self, inventory: Inventory) -> list[str]:
        """The members that came or went since the last call, or whose Node may have changed."""
        cache = await node_cache(self._clients)
        await cache.filled()
        members, nodes = inventory.members, cache.snapshot()
        touched = set(differing(self.nodes, nodes))
        names = dict.fromkeys(differing(self._members, members))
        names |= dict.fromkeys(filter(members.__contains__, touched))
        names |= {name: None for name in self._by_instance if self._members[name].instance in touched}
        self._by_instance.difference_update(names)
        self._by_instance.update(name for name in names if name in members and name not in nodes)
        self._members, self.nodes = members, nodes
        return list(names)
