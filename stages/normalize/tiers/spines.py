"""Nodes that are cabled to a spine or a core, which must not make a leaf of it."""

from collections import Counter
from collections.abc import Mapping

from stages.normalize.tiers.graph import CabledAlike, recabled, sharing, unused_id, usual


def spines_with_nodes(load: Mapping[str, int], alike: CabledAlike, neighbours: Mapping[str, set[str]]) -> set[str]:
    """The switches that carry a few nodes but mainly join others. `load` counts each switch's node cables."""
    full = usual((cables, 1) for cables in load.values())
    spines = _above_leaves(load, neighbours)
    light = {switch for switch, cables in load.items() if cables * 2 <= full and cables <= len(neighbours[switch])}
    return spines | _between_pods(light - spines, load.keys() - light - spines, alike, neighbours)


def _above_leaves(load: Mapping[str, int], neighbours: Mapping[str, set[str]]) -> set[str]:
    fuller: dict[str, list[str]] = {}
    carrying = set(load)
    for switch, cables in load.items():
        if loaded := neighbours[switch] & carrying:
            leaves = [peer for peer in loaded if load[peer] > cables]
            if len(leaves) * 2 > len(loaded) and cables <= len(leaves):
                fuller[switch] = leaves
    spines: set[str] = set()
    for switch in sorted(fuller, key=lambda switch: (-len(fuller[switch]), switch)):
        if sum(leaf not in spines for leaf in fuller[switch]) > 1:
            spines.add(switch)
    return spines


def _between_pods(
    light: set[str], leaves: set[str], alike: CabledAlike, neighbours: Mapping[str, set[str]]
) -> set[str]:
    """A leaf's spines are in one pod. A core's are in several, and its nodes are on no leaf."""
    suspects = light.intersection(switch for links in alike if leaves.isdisjoint(links) for switch in links)
    if not suspects:
        return set()
    ties = {leaf: {leaf, *neighbours[leaf]} for leaf in leaves}
    for links in alike:
        if railed := leaves.intersection(links):
            ties[min(railed)] |= railed
    pod_of = {spine: pod for leaf, pod in sharing(ties).items() for spine in neighbours[leaf]}
    cores = set()
    for switch in suspects:
        pods = Counter(pod_of[peer] for peer in neighbours[switch] if peer in pod_of)
        if pods and max(pods.values()) * 3 <= pods.total() * 2:
            cores.add(switch)
    return cores


def off_spines(
    alike: CabledAlike, spines: set[str], neighbours: dict[str, set[str]]
) -> tuple[CabledAlike, dict[str, str]]:
    """No scheduler lets a switch have both nodes and switches, so a spine's own nodes get a leaf that stands in for it.

    Those leaves are added to `neighbours`, and returned with the spine behind each.
    """
    if not spines:
        return alike, {}
    stand_in: dict[str, str] = {}
    for spine in sorted({switch for links in alike if spines.issuperset(links) for switch in links}):
        leaf = stand_in[spine] = unused_id(f"{spine}-hosts", neighbours)
        neighbours[leaf] = {spine}
        neighbours[spine].add(leaf)

    def moved(links: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(switch for switch in links if switch not in spines) or tuple(map(stand_in.__getitem__, links))

    return recabled(alike, moved), {leaf: spine for spine, leaf in stand_in.items()}
