"""The nodes that a request or the config lists."""

from collections.abc import Sequence

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.inventory import Identity, Inventory
from pipeline.reading.params import Params
from pipeline.text import quoted
from stages.discovery.inventory import ListNodes


class NodeGroup(Params, frozen=True):
    region: str = ""
    # Node names by instance ID.
    instances: dict[str, str] = {}


def fixed_nodes(groups: Sequence[NodeGroup]) -> ListNodes:
    members: dict[str, Identity] = {}
    for group in groups:
        for instance, name in group.instances.items():
            if (first := members.setdefault(name, Identity(instance, group.region))).instance != instance:
                both = f"{quoted(first.instance)} and {quoted(instance)}"
                raise InputError(f"nodes: the instances {both} are both called {quoted(name)}; keep one")
    inventory = replace(Inventory.of(members), fixed=True)

    async def list_nodes() -> Inventory:
        return inventory

    return list_nodes
