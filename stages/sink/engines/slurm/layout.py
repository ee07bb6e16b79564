"""What a Slurm topology file says, apart from how it is spelt."""

from collections.abc import Sequence

from msgspec import Struct

# What Slurm calls the one topology of a topology.conf.
DEFAULT_TOPOLOGY = "default"


class Switch(Struct, frozen=True, gc=False):
    name: str
    children: Sequence[str] = ()
    nodes: Sequence[str] = ()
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


class Block(Struct, frozen=True, gc=False):
    name: str = ""
    nodes: Sequence[str] = ()
    domain: str = ""
    # The sub-domain, or else the domain.
    group: str = ""


class Blocks(Struct, frozen=True):
    blocks: Sequence[Block]
    sizes: Sequence[int]

    def units(self) -> dict[str, str]:
        return {node: block.name for block in self.blocks for node in block.nodes}


class Entry(Struct, frozen=True):
    """One named topology. With no shape it is flat."""

    name: str
    shape: Tree | Blocks | None
    cluster_default: bool = False


class Layout(Struct, frozen=True):
    entries: Sequence[Entry]
    # topology.yaml, rather than topology.conf.
    is_yaml: bool = False

    def places(self) -> dict[str, str]:
        """Each listed node's place, as Slurm's `Topology=` spells it: `a:block1,b:core:leaf3`."""
        places: dict[str, str] = {}
        for entry in self.entries:
            for node, unit in (entry.shape.units() if entry.shape else {}).items():
                places[node] = f"{places[node]},{entry.name}:{unit}" if node in places else f"{entry.name}:{unit}"
        return places
