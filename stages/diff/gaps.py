"""A scan with gaps can say which leaf a node is on, but not which switches belong together."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from pipeline.mappings import only
from pipeline.model.facet import Facet, SwitchPath
from pipeline.model.switch_tree import SwitchTree


def place_in_known_groups(old: Facet, seen: Facet) -> Facet:
    """`seen`, with every switch that `old` knows left in its group and under its parent."""
    placer = _Placer(old, seen)
    paths = {name: placer.path_of(name, path) for name, path in sorted(seen.values.items())}
    used = set[str]().union(*set(paths.values()))
    stayed = {name: links for name, links in old.links.items() if paths.get(name) in (None, old.values.get(name))}
    return replace(
        seen,
        values=paths,
        switch_names=only({**seen.switch_names, **old.switch_names}, used),
        groups=only({**placer.groups, **old.groups}, used),
        # The fuller evidence is kept, as the next partial scan is judged by it.
        links={**seen.links, **stayed},
    )


class _Placer:
    def __init__(self, old: Facet, seen: Facet) -> None:
        self._old, self._seen = old, seen
        self.groups = dict(seen.groups)
        paths = sorted(set(old.values.values()))
        self._tree = SwitchTree(paths)
        # Kept apart, since a scan with gaps can take a leaf for a spine, and a spine can have nodes.
        self._leaf_of = self._by_switch(path[0] for path in paths)
        self._upper_of = self._by_switch(group for path in paths for group in path[1:])
        self._answered = set[str]().union(*set(map(tuple, seen.links.values())))
        self._joined: dict[SwitchPath, SwitchPath] = {}

    def _by_switch(self, groups: Iterable[str]) -> dict[str, str]:
        group_of: dict[str, str] = {}
        for group in dict.fromkeys(groups):
            for switch in self._old.groups.get(group, (group,)):
                group_of.setdefault(switch, group)
        return group_of

    def path_of(self, name: str, path: SwitchPath) -> SwitchPath:
        was = self._old.values.get(name, ())
        switches = self._seen.groups.get(path[0], path[:1])
        links = [switch for switch in self._seen.links.get(name, path[:1]) if switch in switches]
        leaf = _commonest(links, self._leaf_of) or _commonest(switches, self._leaf_of)
        if was and name in self._seen.links and not self._has_moved(name, was[0], links):
            return was
        return self._tree.graft((leaf,)) if leaf else self._join(path)

    def _has_moved(self, name: str, home: str, links: Sequence[str]) -> bool:
        """Whether it has, whatever the switches that did not answer would say."""
        leaves = self._old.groups.get(home, (home,))
        before = self._old.links.get(name)
        own = [switch for switch in before or leaves if switch in leaves]
        elsewhere = sum(switch not in leaves for switch in links)
        remaining = sum(switch in leaves for switch in self._seen.links[name])
        hidden = sum(switch not in self._answered for switch in own)
        # Cables that it always had, to a storage switch or a wrong leaf, are no news.
        if before and set(links) <= set(before):
            return False
        # After a restart those are forgotten, and a new leaf cannot be told from a storage switch.
        if not before and hidden and not _commonest(links, self._leaf_of):
            return False
        return elsewhere > remaining + hidden or (not remaining and elsewhere >= len(own))

    def _known_above(self, group: str) -> str | None:
        return _commonest(self._seen.groups.get(group, (group,)), self._upper_of)

    def _join(self, path: SwitchPath) -> SwitchPath:
        """The path of a new leaf: its own, up to the first group that is known."""
        if path not in self._joined:
            leaf = path[0]
            while leaf in self._tree:
                leaf += "-hosts"
            if leaf != path[0] and path[0] in self.groups:
                self.groups[leaf] = self.groups[path[0]]
            above = [
                known or group
                for group in path[1:]
                if (known := self._known_above(group))
                or (group not in self._old.groups and not _commonest(self.groups.get(group, (group,)), self._leaf_of))
            ]
            self._joined[path] = self._tree.graft((leaf, *above))
        return self._joined[path]


def _commonest(switches: Iterable[str], group_of: Mapping[str, str]) -> str | None:
    groups = [group_of[switch] for switch in switches if switch in group_of]
    return max(sorted(set(groups)), key=groups.count, default=None)
