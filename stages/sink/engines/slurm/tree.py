"""The switches above a set of nodes, in the order and shape that Slurm's tree plugin needs."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import pairwise

from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Node
from stages.sink.engines.slurm.layout import Switch, Tree
from stages.sink.engines.slurm.names import MAX_NAME_LENGTH, safe_names

NO_TOPOLOGY = "no-topology"


class Forest:
    """Switches by ID."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        by_path: defaultdict[SwitchPath, list[str]] = defaultdict(list)
        for name, node in nodes.items():
            by_path[node.path].append(name)
        by_path.pop((), None)
        self.hosts: dict[str, Sequence[str]] = {path[0]: names for path, names in by_path.items()}
        self.roots = {path[-1] for path in by_path}
        self.children: dict[str, set[str]] = {}
        for path in by_path:
            for child, parent in pairwise(path):
                if parent in self.children:
                    self.children[parent].add(child)
                    break
                self.children[parent] = {child}

    def __contains__(self, switch: object) -> bool:
        return switch in self.hosts or switch in self.children

    def in_order(self) -> list[str]:
        """Breadth first, each switch's children sorted."""
        order = sorted(self.roots)
        for switch in order:
            if switch in self.children:
                order += sorted(self.children[switch])
        return order


def build_tree(
    nodes: Mapping[str, Node], pathless: Sequence[str], display_names: Mapping[str, str], limit: int = MAX_NAME_LENGTH
) -> Tree:
    forest = Forest(nodes)
    wanted = dict(display_names)
    # Slurm lets a switch hold nodes or switches, never both, so the nodes get a leaf of their own below it.
    for switch in sorted(forest.hosts.keys() & forest.children.keys()):
        leaf = _unused(f"{switch}-nodes", forest)
        wanted[leaf] = f"{wanted[switch]}-nodes" if wanted.get(switch) else leaf
        forest.hosts[leaf] = forest.hosts.pop(switch)
        forest.children[switch].add(leaf)
    if pathless:
        root = _unused(NO_TOPOLOGY, forest)
        forest.hosts[root] = pathless
        forest.roots.add(root)
    order = forest.in_order()
    names = safe_names({switch: wanted.get(switch) or switch for switch in order}, limit)
    return Tree(
        [
            Switch(
                names[switch],
                [names[child] for child in forest.children[switch]] if switch in forest.children else (),
                forest.hosts.get(switch, ()),
                "" if names[switch] == switch else switch,
            )
            for switch in order
        ]
    )


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name
