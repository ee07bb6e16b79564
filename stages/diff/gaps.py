"""A scan with gaps can say which leaf a node is on, but not which switches belong together."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from pipeline.topology import Node, SwitchPath, Topology


class Forest:
    """Known paths, to which others can be joined without giving any switch a second parent."""

    def __init__(self, paths: Iterable[SwitchPath]) -> None:
        self._upwards: dict[str, SwitchPath] = {}
        for path in set(paths):
            self._add(path)

    def __contains__(self, switch: str) -> bool:
        return switch in self._upwards

    def graft(self, path: SwitchPath) -> SwitchPath:
        """`path` as far as its first known switch, then on as that switch's own path goes."""
        known = next((tier for tier, switch in enumerate(path) if switch in self), None)
        if known == 0:
            return self._upwards[path[0]]
        grafted = path if known is None else path[:known] + self._upwards[path[known]]
        self._add(grafted)
        return grafted

    def _add(self, path: SwitchPath) -> None:
        for tier, switch in enumerate(path):
            self._upwards.setdefault(switch, path[tier:])


def place_in_known_groups(old: Topology, seen: Topology) -> Topology:
    """`seen`, with every switch that `old` knows left in its group and under its parent."""
    forest = Forest(node.path for node in old.nodes.values())
    group_of = {switch: group for group, switches in old.groups.items() for switch in switches}
    translated: dict[SwitchPath, SwitchPath] = {}

    def known_group(switches: Iterable[str], tie: str | None = None) -> str | None:
        votes = Counter(group for switch in switches if (group := group_of.get(switch, switch)) in forest)
        return min(votes, key=lambda group: (-votes[group], group != tie, group), default=None)

    def path_of(name: str, node: Node) -> SwitchPath:
        was = old.nodes[name].path if name in old.nodes else ()
        if leaf := known_group(seen.links.get(name, node.path[:1]), tie=was[0] if was else None):
            # Fewer cables than before may be only the stray ones: a storage link, or one in the wrong leaf.
            stray = was and set(seen.links.get(name, node.path[:1])) <= set(old.links.get(name, ()))
            return was if stray else forest.graft((leaf,))
        if (
            was
            and node.path[0] in seen.groups
            and not set(seen.links.get(name, ())).isdisjoint(old.links.get(name, ()))
        ):
            return was
        if node.path not in translated:
            above = (known_group(seen.groups.get(group, (group,))) or group for group in node.path[1:])
            translated[node.path] = forest.graft((node.path[0], *above))
        return translated[node.path]

    nodes = {
        name: replace(node, path=path_of(name, node)) if node.path else node
        for name, node in sorted(seen.nodes.items())
    }
    used = {switch for path in {node.path for node in nodes.values()} for switch in path}
    return replace(
        seen,
        nodes=nodes,
        switch_names={
            switch: name for switch, name in {**seen.switch_names, **old.switch_names}.items() if switch in used
        },
        groups={group: switches for group, switches in {**seen.groups, **old.groups}.items() if group in used},
        # The fuller evidence is kept, as the next partial scan is judged by it.
        links={**seen.links, **{name: old.links[name] for name in old.links if _stayed(name, old, nodes)}},
    )


def _stayed(name: str, old: Topology, nodes: dict[str, Node]) -> bool:
    return name in old.nodes and (name not in nodes or nodes[name].path in ((), old.nodes[name].path))
