"""The switches above a set of nodes, in the order and shape that Slurm's tree plugin needs."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from itertools import pairwise

from pipeline.model.facet import SwitchPath
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.domains import Places, merged
from stages.sink.slurm.layout import Hosts, Switch, Tree
from stages.sink.slurm.names import safe_names

# Starts the ID of a switch that no provider found. The rest is its name, and such switches sort last.
UNDISCOVERED = "\U0010ffff"

# The hosts at the start of each path.
Leaves = dict[SwitchPath, Hosts]


def leaves_of(places: Places, cache: RenderCache) -> Leaves:
    leaves: Leaves = {}
    shared: defaultdict[SwitchPath, list[Hosts]] = defaultdict(list)
    for place, hosts in places.items():
        if leaves.setdefault(place.path, hosts) is not hosts:
            shared[place.path].append(hosts)
    leaves.pop((), None)
    leaves.update({path: cache(merged)((leaves[path], *groups)) for path, groups in shared.items() if path})
    return leaves


def unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def switches_in(paths: Iterable[SwitchPath]) -> set[str]:
    return set[str]().union(*paths)


def build_tree(
    leaves: Leaves, display_names: Mapping[str, str], limit: int, cache: RenderCache, adopted: tuple[str, ...] = ()
) -> Tree:
    """`adopted` has the names in an adopted file. Its leaves keep their order, by which Slurm ranks a job's nodes."""
    outline = cache(_outline)(tuple(leaves), tuple(display_names.items()), limit, adopted)
    return Tree([Switch(name, children, leaves.get(path, ()), *ids) for name, children, path, ids in outline])


def _outline(
    paths: tuple[SwitchPath, ...], display_names: tuple[tuple[str, str], ...], limit: int, adopted: tuple[str, ...]
) -> list[tuple[str, tuple[str, ...], SwitchPath, tuple[str, str]]]:
    """Breadth first: each switch's name, its children, its path if it is a leaf, and its ID to show and to use."""
    leaves, wanted = {path[0]: path for path in paths}, dict(display_names)
    children: dict[str, set[str]] = {}
    for path in paths:
        for child, parent in pairwise(path):
            if parent in children:
                children[parent].add(child)
                break
            children[parent] = {child}
    # Slurm lets a switch hold nodes or switches, never both, so the nodes get a leaf of their own below it.
    for switch in sorted(leaves.keys() & children.keys()):
        leaf = unused(f"{switch}-nodes", leaves.keys() | children.keys())
        wanted[leaf] = f"{wanted[switch]}-nodes" if wanted.get(switch) else ""
        leaves[leaf] = leaves.pop(switch)
        children[switch].add(leaf)
    order = sorted({path[-1] for path in paths})
    for switch in order:
        if switch in children:
            order += sorted(children[switch])
    before = {name: position for position, name in enumerate(adopted)}
    names = safe_names({one: wanted.get(one) or one.removeprefix(UNDISCOVERED) for one in order}, limit, before)
    in_turn = iter(sorted(filter(leaves.__contains__, order), key=lambda leaf: before.get(names[leaf], len(before))))
    order = [next(in_turn) if switch in leaves else switch for switch in order]
    return [
        (
            names[switch],
            tuple(names[child] for child in children[switch]) if switch in children else (),
            leaves.get(switch, ()),
            ("" if names[switch] == switch or switch.startswith(UNDISCOVERED) else switch, switch),
        )
        for switch in order
    ]
