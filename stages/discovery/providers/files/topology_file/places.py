"""One path and one block for each node, from a file in which a node or switch may be listed under several."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.formats.slurm_topology import Section, Unit
from pipeline.model.facet import SwitchPath, Value
from pipeline.model.hostlist import MAX_HOSTS, expand
from pipeline.model.problems import Problem
from pipeline.model.topology import MAX_TIERS
from pipeline.text import quoted, some

# Where topocast and Topograph list the nodes whose place they do not know.
_NO_TOPOLOGY = re.compile(r"no-topology(?:[-_].*)?").fullmatch
# A node may be listed once for each rail and topology.
_MOST_NAMES = 4 * MAX_HOSTS


class Places(Struct):
    paths: dict[str, Value] = {}
    blocks: dict[str, Value] = {}
    listed: set[str] = set()
    # The switches behind each one that stands for several.
    groups: dict[str, tuple[str, ...]] = {}
    problems: list[Problem] = []
    has_no_topology: bool = False


def places_in(sections: Sequence[Section]) -> Places:
    """A node has its path from the first topology that gives it one, and likewise its block."""
    places, lists = Places(), _HostLists()
    for section in sections:
        hosts = lists.by_name(section.switches, "switch")
        children = {unit.name: lists.expand(unit.children) for unit in section.switches}
        members = lists.by_name(section.blocks, "block")
        places.listed.update(*hosts.values(), *members.values(), *map(lists.expand, section.others))
        for switch in filter(_NO_TOPOLOGY, children):
            hosts[switch], places.has_no_topology = [], True
        _add(places.paths, _paths(hosts, children, places), section.name)
        homes = _homes(members, "block", places.problems)
        _add(places.blocks, {node: (block,) for node, block in homes.items()}, section.name)
    return places


class _HostLists:
    def __init__(self) -> None:
        self._room = _MOST_NAMES

    def expand(self, hostlist: str | None) -> list[str]:
        names = expand(hostlist or "", min(self._room, MAX_HOSTS))
        self._room -= len(names)
        return names

    def by_name(self, units: Sequence[Unit], noun: str) -> dict[str, list[str]]:
        for name, times in Counter(unit.name for unit in units).items():
            if not name or times > 1:
                raise InputError(f"{noun} {quoted(name)} is defined twice" if name else f"a {noun} has no name")
        return {unit.name: self.expand(unit.nodes) for unit in units}


def _add(known: dict[str, Value], more: Mapping[str, Value], topology: str) -> None:
    """Two topologies may use one name for different things. It is the same thing if both put one node in it."""
    pairs = {(known[node], value) for node, value in more.items() if node in known}
    same = {name for old, new in pairs for name in new if name in old}
    taken = set[str]().union(*set(known.values())) - same
    renamed = {value: tuple(f"{topology}.{n}" if n in taken else n for n in value) for value in set(more.values())}
    known |= {node: renamed[value] for node, value in more.items() if node not in known}


def _homes(members: Mapping[str, list[str]], noun: str, problems: list[Problem]) -> dict[str, str]:
    """For each node, the smallest group that lists it, and of equal ones the first."""
    homes: dict[str, str] = {}
    shared: dict[tuple[str, str], list[str]] = {}
    for group in sorted(members, key=lambda group: len(members[group])):
        for node in members[group]:
            if (home := homes.setdefault(node, group)) != group:
                shared.setdefault((home, group), []).append(node)
    for (home, other), nodes in shared.items():
        # A leaf for each rail, all with the same nodes, is as it should be.
        if noun == "block" or not len(nodes) == len(members[home]) == len(members[other]):
            listed = f"listed in {noun} {quoted(home)} and in {quoted(other)}"
            message = f"{some(nodes)}: {listed}; topocast takes the first of these"
            problems.append(Problem("listed-twice", message, tuple(nodes), severity="note"))
    return homes


def _paths(hosts: Mapping[str, list[str]], children: Mapping[str, list[str]], places: Places) -> dict[str, Value]:
    homes = _homes(hosts, "switch", places.problems)
    parents, stand_ins = _forest(hosts, children)
    for switch, stand_in in stand_ins.items():
        places.groups[stand_in] = (*places.groups.get(stand_in, (stand_in,)), switch)

    def path_of(leaf: str) -> SwitchPath:
        path = [stand_ins.get(leaf, leaf)]
        while path[-1] in parents:
            path.append(parents[path[-1]])
        # Slurm lets no switch hold both nodes and switches, so topocast gives such nodes a leaf of their own.
        is_own_leaf = len(path) > 1 and leaf == f"{path[1]}-nodes" and len(children[path[1]]) > 1
        return tuple(path[is_own_leaf:])

    paths = {leaf: path_of(leaf) for leaf in set(homes.values())}
    return {node: paths[leaf] for node, leaf in homes.items()}


def _forest(hosts: Mapping[str, list[str]], children: Mapping[str, list[str]]) -> tuple[dict[str, str], dict[str, str]]:
    """Each switch's one parent, and for each switch that was merged into another, that other.

    Leaves with the same nodes become one, and so do switches of one height that share a child. That way a job may
    still span all the nodes that it could before.
    """
    heights = _heights(children)
    rank = {switch: (heights[switch], index) for index, switch in enumerate(children)}
    above: dict[str, set[str]] = {switch: set() for switch in children}
    for switch, below in children.items():
        for child in below:
            above[child].add(switch)
    merged: dict[str, str] = {}

    def stand_in(switch: str) -> str:
        while switch in merged:
            # Halving the chain keeps later walks short.
            merged[switch] = merged.get(merged[switch], merged[switch])
            switch = merged[switch]
        return switch

    def merge(switches: Iterable[str]) -> str:
        first, *others = sorted(set(map(stand_in, switches)), key=rank.__getitem__)
        for other in others:
            merged[other] = first
            above[first] |= above.pop(other)
        return first

    alike: dict[frozenset[str], list[str]] = {}
    for switch, nodes in hosts.items():
        if nodes and not children[switch]:
            alike.setdefault(frozenset(nodes), []).append(switch)
    for leaves in alike.values():
        merge(leaves)
    parents: dict[str, str] = {}
    for switch in sorted(children, key=rank.__getitem__):
        if candidates := above.get(switch):
            lowest = min(heights[parent] for parent in candidates)
            parents[switch] = merge(parent for parent in candidates if heights[parent] == lowest)
            above[parents[switch]] |= {parent for parent in candidates if heights[parent] > lowest}
    return {child: stand_in(parent) for child, parent in parents.items()}, {one: stand_in(one) for one in [*merged]}


def _heights(children: Mapping[str, list[str]]) -> dict[str, int]:
    heights: dict[str, int] = {}
    try:
        for switch in TopologicalSorter(children).static_order():
            if switch not in children:
                raise InputError(
                    f"switch {quoted(switch)} is listed under another but not defined; is the file cut off?"
                )
            heights[switch] = max((heights[child] + 1 for child in children[switch]), default=0)
            if heights[switch] >= MAX_TIERS:
                raise InputError(f"switch {quoted(switch)} has more than {MAX_TIERS} tiers below it")
    except CycleError as error:
        raise InputError(f"the switches {some(error.args[1][1:])} are listed below themselves") from error
    return heights
