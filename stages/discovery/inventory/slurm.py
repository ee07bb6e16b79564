"""Slurm's nodes, in whatever state."""

from typing import Any

from pipeline.clients.slurm import show_nodes
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.topology import is_host_name
from pipeline.runtime.components import Provider


async def slurm_nodes(provider: Provider[Any]) -> Inventory:
    nodes = await show_nodes()
    answers = await provider.identify_hosts([name for name in nodes if is_host_name(name)])
    members: dict[str, Identity] = {}
    skipped: dict[str, str] = {}
    for name in nodes:
        answer = answers.get(name, "the provider gave no instance for it") if is_host_name(name) else Identity(name)
        if isinstance(answer, str):
            skipped[name] = answer
        else:
            members[name] = answer
    return Inventory.of(members, skipped, frozenset(name for name, node in nodes.items() if node.offline))
