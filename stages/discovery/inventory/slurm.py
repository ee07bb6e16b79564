"""Slurm's nodes, in whatever state."""

from typing import Any

from pipeline.clients.slurm import show_nodes
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.roster import Roster
from pipeline.model.topology import is_host_name
from pipeline.runtime.components import Provider
from stages.discovery.inventory import NodeList


class SlurmNodes(NodeList):
    async def roster(self) -> Roster:
        nodes = await show_nodes()
        return Roster(
            dict.fromkeys(nodes, ""),
            down=frozenset(name for name, node in nodes.items() if node.offline),
            with_gpus=frozenset(name for name, node in nodes.items() if node.has_gpus),
        )

    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        listed = [name for name in roster.machines if names is None or name in names]
        found = await provider.identify_hosts([*filter(is_host_name, listed)])
        answers = {
            name: found.get(name, "the provider gave no instance for it") if is_host_name(name) else Identity(name)
            for name in listed
        }
        return Inventory.of_answers(answers).with_offline(roster.down)
