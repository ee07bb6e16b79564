"""A snapshot as the state store holds it. Users keep these, so a change here needs a new format version."""

from typing import cast

from msgspec import Raw, Struct, json

from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Node, Place, Topology, Unplaced
from pipeline.runtime.messages import Snapshot

FEED = "feed"
CONFIG_FEED = "config"


class StoredPlace(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Nodes that differ only in name and instance. Storing a place once keeps 20,000 nodes within a ConfigMap."""

    instances: dict[str, str]
    region: str = ""
    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None
    labels: dict[str, str] = {}


class StoredUnplaced(Struct, frozen=True, omit_defaults=True):
    reason: str
    instance: str = ""
    region: str = ""


class StoredSnapshot(Struct, frozen=True, omit_defaults=True, rename="camel"):
    revision: int
    published: float
    places: list[StoredPlace]
    unplaced: dict[str, StoredUnplaced] = {}
    switch_names: dict[str, str] = {}
    groups: dict[str, tuple[str, ...]] = {}
    no_topology: bool = False
    requested: list[str] | None = None

    def restore(self) -> Snapshot:
        nodes = {
            name: Node(instance, place.region, place.path, place.domain, place.sub_domain, place.labels)
            for place in self.places
            for name, instance in place.instances.items()
        }
        unplaced = {name: Unplaced(node.reason, node.instance, node.region) for name, node in self.unplaced.items()}
        requested = None if self.requested is None else frozenset(self.requested)
        topology = Topology(nodes, unplaced, self.switch_names, self.no_topology, requested, self.groups)
        return Snapshot(self.revision, topology, published=self.published, confirmed=False)


class SnapshotEncoder:
    """Makes what a `StoredSnapshot` is read from. A place whose nodes have not changed is not encoded again."""

    def __init__(self) -> None:
        self._encoded: dict[Place, tuple[tuple[str, ...], list[Raw]]] = {}

    def encode(self, snapshot: Snapshot) -> Raw:
        topology, before = snapshot.topology, self._encoded
        self._encoded = {
            place: known if (known := before.get(place)) and known[0] is names else (names, _encoded(names, topology))
            for place, names in topology.places.items()
        }
        stored = StoredSnapshot(
            snapshot.revision,
            snapshot.published,
            cast("list[StoredPlace]", [part for _, parts in self._encoded.values() for part in parts]),
            {name: StoredUnplaced(node.reason, node.instance, node.region) for name, node in topology.unplaced.items()},
            dict(topology.switch_names),
            dict(topology.groups),
            topology.no_topology,
            None if topology.requested is None else sorted(topology.requested),
        )
        return Raw(json.encode(stored))


def _encoded(names: tuple[str, ...], topology: Topology) -> list[Raw]:
    places: dict[tuple[object, ...], StoredPlace] = {}
    for name in names:
        node = topology.nodes[name]
        if (key := (node.region, *node.labels.items())) not in places:
            places[key] = StoredPlace({}, node.region, node.path, node.domain, node.sub_domain, dict(node.labels))
        places[key].instances[name] = node.instance
    return [Raw(json.encode(place)) for place in places.values()]
