"""Which nodes a sink speaks of, and where it says they are, by its selector and someone else's domain label."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.mappings import Inputs, differing, only, regrouped, updated
from pipeline.model.facet import DOMAINS, FABRIC
from pipeline.model.topology import Place, Topology
from pipeline.runtime.components import Wake
from pipeline.supervision import compute
from stages.sink.kubernetes.values import Spelling, listed

# A place in label values, and the value of the source label.
Group = tuple[Place, str]


class Selection(Struct, frozen=True):
    by_node: Mapping[str, Group] = {}
    groups: Mapping[Group, tuple[str, ...]] = {}
    # The nodes that are left out only for their names.
    misnamed: Mapping[str, Group] = {}
    # The Nodes, if they were read.
    nodes: Mapping[str, KubeNode] = {}
    inputs: Inputs = Inputs()


class Selector:
    """Nodes are watched only for a selector, a source label or `needs_node`, which leaves out names with no Node."""

    def __init__(
        self,
        labels: Mapping[str, str],
        source_label: str = "",
        *,
        needs_node: bool = False,
        takes_name: Callable[[str], object] = bool,
    ) -> None:
        self.labels, self.source_label = labels, source_label
        self._needs_node, self._takes_name = needs_node, takes_name
        self._reads_nodes = bool(labels or source_label or needs_node)
        self.last = Selection()

    async def select(
        self, clients: Clients, topology: Topology, *, depth: int = 0, written: Mapping[str, Place] | None = None
    ) -> Selection:
        """A facet that is unknown is taken from `written`, the sink's own target. The topology's may be out of date."""
        nodes: Mapping[str, KubeNode] = {}
        if self._reads_nodes:
            cache = await node_cache(clients)
            await cache.filled()
            nodes = cache.snapshot()
        before, spelling = self.last, Spelling.of(topology, depth=depth)
        tables = (topology.nodes, topology.unplaced, topology.machines, nodes, written or {})
        inputs = Inputs(tables, (spelling, topology.unknown))
        names = inputs.changed_since(before.inputs)

        def make() -> Selection:
            place_of = partial(_place, topology=topology, spelling=spelling, written=written)
            rows = {name: self._group(name, place_of(name), nodes.get(name), topology) for name in names}
            misnamed = {name: group for name, group in rows.items() if group and not self._takes_name(name)}
            by_node = updated(before.by_node, rows | dict.fromkeys(misnamed))
            moved = differing(before.by_node, by_node)
            groups = regrouped(before.groups, only(before.by_node, moved), only(by_node, moved))
            return Selection(by_node, groups, updated(before.misnamed, dict.fromkeys(rows) | misnamed), nodes, inputs)

        self.last = selection = await compute(make, size=len(names))
        return selection

    def excludes(self, name: str) -> bool:
        """Whether, at the last selection, the Node existed and was outside the selector."""
        return name in self.last.nodes and not self.last.nodes[name].matches(self.labels)

    async def watch(self, clients: Clients, wake: Wake) -> None:
        if self._reads_nodes:
            await follow_nodes(clients, wake, reads=(*self.labels, self.source_label))

    def proviso(self) -> str:
        """What to add to a statement about a node that was made without a look at its Node."""
        text = f"; only if the Node has {listed(self.labels)}" if self.labels else ""
        return text + (f"; its label {self.source_label}, if set, replaces the domain" if self.source_label else "")

    def _group(self, name: str, place: Place | None, node: KubeNode | None, topology: Topology) -> Group | None:
        if not place or not node:
            return (place, "") if place and not self._needs_node else None
        # Nothing is known yet of a Node that has taken the name of a machine in the topology.
        if not node.matches(self.labels) or (topology.roster and topology.roster.has_other_machine(name, node.uid)):
            return None
        return place, node.labels.get(self.source_label, "").strip()


def _place(name: str, *, topology: Topology, spelling: Spelling, written: Mapping[str, Place] | None) -> Place | None:
    found = spelling.spelt(node.place) if (node := topology.nodes.get(name)) else None
    if written is None or not (unknown := topology.unknown_facets(name)):
        return found
    fabric, domains = ((written.get(name) if kind in unknown else found) or Place() for kind in (FABRIC, DOMAINS))
    return Place(fabric.path, domains.domain, domains.sub_domain) if fabric.path or domains.domain else None


async def follow_nodes(
    clients: Clients,
    wake: Wake,
    *,
    reads: Collection[str],
    has_drifted: Callable[[KubeNode, KubeNode], bool] = lambda old, new: False,
) -> None:
    """Wake a sink when a Node comes or goes, a label that it `reads` changes, or someone else edits what it writes."""
    cache = await node_cache(clients)

    def changed(old: KubeNode | None, new: KubeNode | None) -> None:
        if not old or not new or old.uid != new.uid:
            wake(drift=False)
            return
        old = cache.with_own_edits(old, new)
        if any(old.labels.get(key) != new.labels.get(key) for key in reads):
            wake(drift=False)
        elif has_drifted(old, new):
            wake()

    await cache.follow(changed)
