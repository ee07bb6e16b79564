"""Slurm's nodes, in whatever state."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from pipeline.clients.slurm import SlurmNode, show_nodes
from pipeline.model.host_names import Aliases, NodeNames
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.pools import grouped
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
            unhealthy=frozenset(name for name, node in nodes.items() if node.unhealthy),
            aliases=_aliases(nodes),
            by_gpu=grouped((name, node.gpu_kind) for name, node in nodes.items()),
            partitions=grouped((name, one) for name, node in nodes.items() for one in node.partitions.split(",")),
        )

    async def inventory(self, provider: Provider[Any], roster: Roster, names: frozenset[str] | None) -> Inventory:
        listed = [name for name in roster.machines if names is None or name in names]
        found = await provider.identify_hosts(NodeNames(filter(is_host_name, listed), roster.aliases))
        answers = {
            name: found.get(name, "the provider gave no instance for it") if is_host_name(name) else Identity(name)
            for name in listed
        }
        return replace(Inventory.of_answers(answers), aliases=roster.aliases).with_offline(roster.down)


def _aliases(nodes: Mapping[str, SlurmNode]) -> Aliases:
    """A host name or address that several nodes share, such as `localhost`, tells none of them apart."""
    given = {name: dict.fromkeys((node.host_name or name, node.address or name)) for name, node in nodes.items()}
    uses = Counter(alias for aliases in given.values() for alias in aliases)
    usable = {
        name: tuple(alias for alias in aliases if alias == name or (uses[alias] == 1 and is_host_name(alias)))
        for name, aliases in given.items()
    }
    return {name: aliases for name, aliases in usable.items() if aliases not in ((), (name,))}
