"""What a sink reads from Nodes without writing to them: a selector, and someone else's domain label."""

from collections.abc import Mapping
from itertools import chain

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.snapshots import changed_keys
from pipeline.mappings import differing
from pipeline.model.roster import Roster
from pipeline.model.topology import Place
from pipeline.runtime.components import Wake
from stages.sink.kubernetes.values import Groups, listed

# A place, the source label's value, and the Nodes that have both.
Selected = tuple[Place, str, tuple[str, ...]]


class NodeInputs:
    """Nodes are watched only for a selector, a source label or `needs_node`, which leaves out names with no Node."""

    def __init__(self, selector: Mapping[str, str], source_label: str = "", *, needs_node: bool = False) -> None:
        self.selector, self.source_label, self._needs_node = selector, source_label, needs_node
        self._reads_nodes = bool(selector or source_label or needs_node)
        # What the last selection was made from. Only a group that differs, or whose Nodes do, is selected again.
        self.nodes: Mapping[str, KubeNode] = {}
        self._groups: Groups = {}
        self._roster: Roster | None = None
        self._selected: dict[Place, list[Selected]] = {}
        # Nodes that have taken the name of a machine in the topology. Nothing is known of them yet.
        self._replaced: set[str] = set()

    async def select(self, clients: Clients, groups: Groups, roster: Roster | None) -> list[Selected]:
        changed: set[str] = set()
        if self._reads_nodes:
            cache = await node_cache(clients)
            await cache.filled()
            changed = self._take(cache.snapshot(), roster)
        stale = set(differing(self._groups, groups))
        if changed:
            stale.update(place for place, names in groups.items() if not changed.isdisjoint(names))
        for place in stale:
            if place in groups:
                self._selected[place] = self._split(place, groups[place])
            else:
                del self._selected[place]
        self._groups = groups
        return list(chain.from_iterable(self._selected.values()))

    def excludes(self, name: str) -> bool:
        """Whether, at the last selection, the Node existed and was outside the selector."""
        return name in self.nodes and not self.nodes[name].matches(self.selector)

    async def watch(self, clients: Clients, wake: Wake) -> None:
        def changed(old: KubeNode | None, new: KubeNode | None) -> None:
            if self._view(old) != self._view(new) or (old and new and old.uid != new.uid):
                wake(drift=False)

        if self._reads_nodes:
            await (await node_cache(clients)).follow(changed)

    def proviso(self) -> str:
        """What to add to a statement about a node that was made without a look at its Node."""
        text = f"; only if the Node has {listed(self.selector)}" if self.selector else ""
        return text + (f"; its label {self.source_label}, if set, replaces the domain" if self.source_label else "")

    def _take(self, nodes: Mapping[str, KubeNode], roster: Roster | None) -> set[str]:
        """The names that now count otherwise."""
        names, machines = changed_keys(self.nodes, nodes), self._roster.machines if self._roster else {}
        changed = {name for name in names if self._view(self.nodes.get(name)) != self._view(nodes.get(name))}
        doubted = self._replaced.union(names, differing(machines, roster.machines if roster else {}))
        replaced = {
            name for name in doubted if roster and name in nodes and roster.has_other_machine(name, nodes[name].uid)
        }
        changed |= replaced ^ self._replaced
        self.nodes, self._roster, self._replaced = nodes, roster, replaced
        return changed

    def _split(self, place: Place, names: tuple[str, ...]) -> list[Selected]:
        if not self._reads_nodes:
            return [(place, "", names)]
        alike: dict[str, list[str]] = {}
        for name in names:
            if name not in self._replaced and (source := self._view(self.nodes.get(name))) is not None:
                alike.setdefault(source, []).append(name)
        return [(place, source, tuple(members)) for source, members in alike.items()]

    def _view(self, node: KubeNode | None) -> str | None:
        if node is None:
            return None if self._needs_node else ""
        return node.labels.get(self.source_label, "").strip() if node.matches(self.selector) else None
