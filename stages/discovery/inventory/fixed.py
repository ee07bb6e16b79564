"""The nodes that a request or the config lists."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.params import Params
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.roster import Roster
from pipeline.runtime.components import Provider
from pipeline.text import quoted
from stages.discovery.inventory import NodeList


class NodeGroup(Params, frozen=True):
    region: str = ""
    # Node names by instance ID.
    instances: dict[str, str] = {}


class FixedNodes(NodeList):
    def __init__(self, groups: Sequence[NodeGroup]) -> None:
        members: dict[str, Identity] = {}
        for group in groups:
            for instance, name in group.instances.items():
                if (first := members.setdefault(name, Identity(instance, group.region))).instance != instance:
                    both = f"{quoted(first.instance)} and {quoted(instance)}"
                    raise InputError(f"nodes: the instances {both} are both called {quoted(name)}; keep one")
        self._roster = Roster(dict.fromkeys(members, ""))
        self._inventory = replace(Inventory.of(members), fixed=True)

    async def roster(self) -> Roster:
        return self._roster

    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        return self._inventory if names is None else self._inventory.limited_to(names)
