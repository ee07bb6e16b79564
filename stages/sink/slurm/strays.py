"""Gives the nodes that have no switch a leaf, since Slurm refuses multi-node jobs on nodes that its tree lacks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from pipeline.model.topology import NO_TOPOLOGY
from stages.sink.slurm.tree import UNDISCOVERED, Leaves, switches_in, unused


def with_strays(
    leaves: Leaves, strays: Collection[str], partitions: Mapping[str, str], names: Mapping[str, str]
) -> Leaves:
    """`partitions` has those of each node, parted by commas. `names` are the switches' own, by ID."""
    leaves, taken = dict(leaves), switches_in(leaves)
    by_root = _roots_of(strays, leaves, partitions)
    for number, root in enumerate(sorted(by_root, key=lambda root: (not root, root)), 1):
        if (root,) in leaves and sum(path[-1] == root for path in leaves) == 1:
            # A lone switch stays a leaf under its own name, and gets a parent.
            parent = unused(f"{UNDISCOVERED}{names.get(root) or root.removeprefix(UNDISCOVERED)}-root", taken)
            leaves[root, parent] = leaves.pop((root,))
        else:
            parent = root
        leaf = unused(NO_TOPOLOGY if number == 1 else f"{NO_TOPOLOGY}-{number}", taken)
        leaves[(leaf, parent) if root else (leaf,)] = tuple(sorted(by_root[root]))
    return leaves


def _roots_of(strays: Collection[str], leaves: Leaves, partitions: Mapping[str, str]) -> dict[str, list[str]]:
    """A job cannot span two roots, so a node goes under the root of its smallest partition. That of the rest is ''."""
    waiting: defaultdict[str, list[str]] = defaultdict(list)
    for host in strays:
        waiting[partitions.get(host, "")].append(host)
    roots: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(root: str, listed: str, hosts: int) -> None:
        for partition in filter(None, listed.split(",")):
            roots[partition][root] += hosts

    for path, hosts in leaves.items() if partitions else ():
        for listed, number in Counter(map(partitions.get, hosts)).items():
            add(path[-1], listed or "", number)
    by_root: defaultdict[str, list[str]] = defaultdict(list)
    # Nodes that were given a root pass it on to those that share a partition only with them.
    while ready := sorted(listed for listed in waiting if not roots.keys().isdisjoint(listed.split(","))):
        for listed in ready:
            counts = min((roots[name] for name in listed.split(",") if name in roots), key=Counter.total)
            root = min(counts, key=lambda root: (-counts[root], root))
            add(root, listed, len(waiting[listed]))
            by_root[root] += waiting.pop(listed)
    if waiting:
        by_root[""] = [host for hosts in waiting.values() for host in hosts]
    return by_root
