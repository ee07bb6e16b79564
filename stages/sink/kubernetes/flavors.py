"""Finds what in Kueue's ResourceFlavors defeats a Topology. Pure.

Kueue uses a Topology only through a flavor that names it, and gives that flavor only the Nodes that have every level.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.clients.kubernetes.objects import KubeObject
from pipeline.mappings import Derived
from pipeline.model.pools import Pool
from pipeline.text import counted, some
from stages.sink.kubernetes.layout import Layout


class Flavor(Struct, frozen=True):
    name: str
    node_labels: Mapping[str, str]
    topology: str
    levels: Sequence[str]
    # Whether a ClusterQueue lists it, or may.
    is_queued: bool


class Share(Struct, frozen=True):
    """The Nodes that a flavor selects, of those that can take jobs."""

    usable: frozenset[str] = frozenset()
    lacking: frozenset[str] = frozenset()
    # The levels that those lack.
    levels: frozenset[str] = frozenset()


class Finding(Struct, frozen=True):
    subject: str
    message: str
    hurts_jobs: bool
    may_pass: bool = False


# For each flavor, the levels that a Node lacks. `None` if the flavor does not select it.
_Row = tuple[tuple[str, ...] | None, ...]


def flavors_in(
    found: Mapping[str, KubeObject], queues: Mapping[str, KubeObject] | None, levels: Mapping[str, Sequence[str]]
) -> list[Flavor]:
    groups = (group for queue in (queues or {}).values() for group in queue.spec.get("resourceGroups") or ())
    queued = {flavor.get("name") for group in groups for flavor in group.get("flavors") or ()}
    flavors = []
    for name, one in sorted(found.items()):
        labels, topology = one.spec.get("nodeLabels") or {}, one.spec.get("topologyName", "")
        flavors.append(Flavor(name, labels, topology, levels.get(topology, ()), queues is None or name in queued))
    return flavors


class Census:
    """Which Nodes each flavor has. A Node that only moves to another leaf or domain changes nothing here."""

    def __init__(self, flavors: Sequence[Flavor]) -> None:
        self.flavors = flavors
        self.of = Derived(self.row, self._shares).of

    def row(self, node: KubeNode) -> _Row:
        if not node.ready or node.cordoned:
            return ()
        return tuple(
            tuple(key for key in flavor.levels if key not in node.labels) if node.matches(flavor.node_labels) else None
            for flavor in self.flavors
        )

    def _shares(self, rows: Mapping[str, _Row]) -> dict[str, Share]:
        alike: dict[_Row, list[str]] = {}
        for name, row in rows.items():
            alike.setdefault(row, []).append(name)
        shares, none = {}, frozenset[str]()
        for index, flavor in enumerate(self.flavors):
            own = [(lacks, names) for row, names in alike.items() if row and (lacks := row[index]) is not None]
            shares[flavor.name] = Share(
                none.union(*(names for lacks, names in own if not lacks)),
                none.union(*(names for lacks, names in own if lacks)),
                none.union(*(lacks for lacks, _ in own)),
            )
        return shares


class Review(Struct, frozen=True):
    layout: Layout
    flavors: Sequence[Flavor]
    shares: Mapping[str, Share]

    def findings(self, how_to_switch: Callable[[str], str]) -> Iterator[Finding]:
        queued = [flavor for flavor in self.flavors if flavor.is_queued]
        for name in self.layout.levels:
            if not any(flavor.topology == name for flavor in queued):
                yield self._unused(name, queued, how_to_switch(name))
        for flavor in self.flavors:
            if flavor.topology in self.layout.levels and self.shares[flavor.name].lacking:
                yield self._lacking(flavor, queued)

    def _cost_of_not_using(self, name: str, queued: Sequence[Flavor]) -> str:
        """The end of a sentence, or nothing if no job suffers."""
        layout = self.layout
        pools = [pool for pool in layout.pools if layout.homes[pool.name] == name]
        rivals = [one for one in queued if not all(map(self.shares[one.name].usable.isdisjoint, self._nodes_of(name)))]
        if not (aware := [one for one in rivals if one.topology]):
            return f", so Kueue places the jobs of {some([one.name for one in rivals])} anywhere" if rivals else ""
        names = some([one.name for one in aware])
        if layout.forgotten and not any(layout.forgotten in one.levels for one in aware):
            return f", and {names} can admit no job that asks for {layout.forgotten}"
        if any(all(pool.labelling.misorder(one.levels) for one in aware) for pool in pools):
            return f", and the levels of {names} are in an order that splits most groups"
        return ""

    def _unused(self, name: str, queued: Sequence[Flavor], advice: str) -> Finding:
        effect = self._cost_of_not_using(name, queued)
        if idle := [flavor.name for flavor in self.flavors if flavor.topology == name]:
            message = f"no ClusterQueue lists {some(idle)}, the flavor of the Topology {name}{effect}"
        else:
            message = f"no ResourceFlavor uses the Topology {name}{effect}; to use it, {advice}"
        return Finding(name, message, bool(effect))

    def _nodes_of(self, name: str) -> Iterator[Collection[str]]:
        """In groups, the nodes whose jobs should use this Topology."""
        layout = self.layout
        if not layout.pools:
            yield layout.topology.nodes
        for pool in layout.pools:
            if layout.homes[pool.name] == name:
                yield from pool.labelling.nodes.values()

    def _lacking(self, flavor: Flavor, queued: Sequence[Flavor]) -> Finding:
        share, topology = self.shares[flavor.name], self.layout.topology
        message = (
            f"Kueue leaves {counted(len(share.lacking), 'Node')} ({some(sorted(share.lacking))}) out of the "
            f"ResourceFlavor {flavor.name}, for lack of {some(sorted(share.levels))} in its Topology {flavor.topology}"
        )
        lost = share.lacking.difference(*(self.shares[one.name].usable for one in queued))
        # A few sick trays, or a pool whose NVLink is down, are faults of the hardware and are reported as such.
        faulty = (problem.nodes for problem in topology.problems if problem.severity == "fault")
        lost = lost.difference(*faulty)
        pools = [pool for pool in topology.pools if share.usable.isdisjoint(pool.nodes) and lost & pool.nodes]
        if not flavor.is_queued or not (pools or (lost and not share.usable)):
            return Finding(flavor.name, message, False)
        return Finding(flavor.name, f"{message}; {self._advice(pools, flavor)}", True, may_pass=True)

    def _advice(self, pools: Sequence[Pool], flavor: Flavor) -> str:
        for pool in pools:
            if (home := self.layout.homes.get(pool.name, flavor.topology)) != flavor.topology:
                return f"give pool {pool.name} a ResourceFlavor of its own, with topologyName: {home}"
        return "give them a ResourceFlavor of their own, or have a k8s sink write that label on them"
