"""What a Slurm topology file says, apart from how it is spelt."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.formats.slurm_topology import Section
from pipeline.model.switch_tree import SwitchTree

# Sorted names.
Hosts = tuple[str, ...]


class Switch(Struct, frozen=True, gc=False):
    name: str
    children: tuple[str, ...] = ()
    nodes: Hosts = ()
    # The provider's ID, where that is not the name.
    renamed_from: str = ""
    id: str = ""


class Tree(Struct, frozen=True):
    switches: Sequence[Switch]

    def units(self) -> dict[str, str]:
        tree = SwitchTree((child, switch.name) for switch in self.switches for child in switch.children)
        units: dict[str, str] = {}
        for switch in self.switches:
            units.update(dict.fromkeys(switch.nodes, ":".join(reversed(tree.to_root((switch.name,))))))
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
    # A topology that somebody else wrote, in place of a shape.
    kept: Section | None = None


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
