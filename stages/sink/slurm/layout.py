"""What a Slurm topology file says, apart from how it is spelt."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

# What Slurm calls the one topology of a topology.conf.
DEFAULT_TOPOLOGY = "default"

# Sorted names.
Hosts = tuple[str, ...]


class Switch(Struct, frozen=True, gc=False):
    name: str
    children: tuple[str, ...] = ()
    nodes: Hosts = ()
    # The provider's ID, where that is not the name.
    renamed_from: str = ""


class Tree(Struct, frozen=True):
    # Parents come before their children.
    switches: Sequence[Switch]

    def units(self) -> dict[str, str]:
        above: dict[str, str] = {}
        units: dict[str, str] = {}
        for switch in self.switches:
            path = above.get(switch.name, "") + switch.name
            above.update(dict.fromkeys(switch.children, f"{path}:"))
            units.update(dict.fromkeys(switch.nodes, path))
        return units

    def skeleton(self) -> "Tree":
        return Tree([replace(switch, nodes=()) for switch in self.switches])


class Block(Struct, frozen=True, gc=False):
    name: str = ""
    nodes: Hosts = ()
    domain: str = ""
    # The sub-domain, or else the domain. A filler has none.
    group: str = ""


class Blocks(Struct, frozen=True):
    blocks: Sequence[Block]
    sizes: Sequence[int]

    def units(self) -> dict[str, str]:
        return {node: block.name for block in self.blocks for node in block.nodes}

    def skeleton(self) -> "Blocks":
        return Blocks([replace(block, nodes=()) for block in self.blocks], self.sizes)


class Entry(Struct, frozen=True):
    """One named topology. With no shape it is flat."""

    name: str
    shape: Tree | Blocks | None
    cluster_default: bool = False


class Layout(Struct, frozen=True):
    entries: Sequence[Entry]
    # topology.yaml, rather than topology.conf.
    is_yaml: bool = False

    def explain(self, node: str) -> str:
        places = []
        for entry in self.entries:
            if entry.shape and (unit := entry.shape.units().get(node)):
                where = f"under {unit.replace(':', ' > ')}" if isinstance(entry.shape, Tree) else f"in {unit}"
                places.append(f"{where} of topology {entry.name}" if self.is_yaml else where)
        return f"listed {', and '.join(places)}" if places else "not listed, as it is on no switch or in no block"

    def skeleton(self) -> "Layout":
        """The same switches and blocks with no nodes, for nodes that join by themselves."""
        return replace(self, entries=[replace(e, shape=e.shape and e.shape.skeleton()) for e in self.entries])
