"""A snapshot as the state store holds it. Users keep these, so a change here needs a new format version."""

from msgspec import Struct

from pipeline.model.topology import Node, SwitchPath, Topology, Unplaced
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

    @classmethod
    def of(cls, snapshot: Snapshot) -> "StoredSnapshot":
        topology = snapshot.topology
        places: dict[tuple[object, ...], StoredPlace] = {}
        for name, node in topology.nodes.items():
            key = (node.region, node.path, node.domain, node.sub_domain, *node.labels.items())
            if key not in places:
                places[key] = StoredPlace({}, node.region, node.path, node.domain, node.sub_domain, dict(node.labels))
            places[key].instances[name] = node.instance
        return cls(
            snapshot.revision,
            snapshot.published,
            list(places.values()),
            {name: StoredUnplaced(node.reason, node.instance, node.region) for name, node in topology.unplaced.items()},
            dict(topology.switch_names),
            dict(topology.groups),
            topology.no_topology,
            None if topology.requested is None else sorted(topology.requested),
        )

    def restore(self) -> Snapshot:
        nodes = {
            name: Node(instance, place.region, place.path, place.domain, place.sub_domain, place.labels)
            for place in self.places
            for name, instance in place.instances.items()
        }
        unplaced = {name: Unplaced(node.reason, node.instance, node.region) for name, node in self.unplaced.items()}
        requested = None if self.requested is None else frozenset(self.requested)
        topology = Topology(nodes, unplaced, self.switch_names, self.no_topology, requested, self.groups)
        return Snapshot(self.revision, topology, published=self.published)
