"""The saved state. Users keep it, so a change here needs a new version and a step in `migrations.py`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from pipeline.mappings import differing, only, without
from pipeline.model.facet import Facet, FacetName, SwitchPath, Value
from pipeline.model.inventory import Identity
from pipeline.model.overrides import Override
from pipeline.model.revision import Hold, Snapshot
from pipeline.model.topology import Node, Place, Topology, Unknown, Unplaced
from pipeline.text import clock_time

V = TypeVar("V")

VERSION = 2
CONFIG_FEED = "config"
# The kind of memory that has a sink's last writes.
WRITES = "writes"
# Starts the names of the feeds, targets and sinks that requests make.
REQUEST_PREFIX = "request-"


class StoredPlace(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Nodes that differ only in name and instance. Storing a place once keeps 20,000 nodes within a ConfigMap."""

    instances: dict[str, str]
    region: str = ""
    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None
    labels: Mapping[str, str] = {}


class StoredSnapshot(Struct, frozen=True, omit_defaults=True, rename="camel"):
    revision: int
    published: float
    places: list[StoredPlace]
    unplaced: Mapping[str, Unplaced] = {}
    switch_names: Mapping[str, str] = {}
    groups: Mapping[str, tuple[str, ...]] = {}
    no_topology: bool = False
    requested: frozenset[str] | None = None
    unknown: Unknown = Unknown()

    @classmethod
    def of(cls, snapshot: Snapshot, last: "tuple[Topology, StoredSnapshot] | None" = None) -> "StoredSnapshot":
        """The places that have not changed since the `last` topology are taken from how that was stored."""
        topology = snapshot.topology
        touched: Collection[Place] = topology.places
        places = []
        if last:
            names = differing(last[0].nodes, topology.nodes)
            touched = {node.place for side in (last[0], topology) for node in only(side.nodes, names).values()}
            places = [one for one in last[1].places if Place(one.path, one.domain, one.sub_domain) not in touched]
        return cls(
            snapshot.revision,
            snapshot.published,
            places + _places(only(topology.places, touched).values(), topology.nodes),
            topology.unplaced,
            topology.switch_names,
            topology.groups,
            topology.no_topology,
            topology.requested,
            topology.unknown,
        )

    def restore(self) -> Snapshot:
        nodes = {
            name: Node(instance, place.region, place.path, place.domain, place.sub_domain, place.labels)
            for place in self.places
            for name, instance in place.instances.items()
        }
        topology = Topology(
            nodes, self.unplaced, self.switch_names, self.no_topology, self.requested, self.groups, unknown=self.unknown
        )
        return Snapshot(self.revision, published=self.published, topology=topology, confirmed=False)


def _places(groups: Iterable[Sequence[str]], nodes: Mapping[str, Node]) -> list[StoredPlace]:
    places = list[StoredPlace]()
    for names in groups:
        place = None
        for name in names:
            node = nodes[name]
            if not place or node.region != place.region or node.labels != place.labels:
                places.append(
                    place := StoredPlace({}, node.region, node.path, node.domain, node.sub_domain, node.labels)
                )
            place.instances[name] = node.instance
    return places


class Difference(Struct, Generic[V], frozen=True, omit_defaults=True):
    changed: dict[str, V] = {}
    absent: list[str] = []

    def applied_to(self, base: Mapping[str, V]) -> Mapping[str, V]:
        return {**without(base, self.absent), **self.changed} if self.changed or self.absent else base


def _difference(base: Mapping[str, V], table: Mapping[str, V]) -> Difference[V]:
    keys = differing(base, table)
    return Difference({key: table[key] for key in keys if key in table}, [key for key in keys if key not in table])


class StoredFacet(Struct, frozen=True, rename="camel"):
    """Nearly all of a table repeats the snapshot, so it is stored as its difference from that."""

    values: Difference[Value]
    switch_names: Difference[str]
    groups: Difference[tuple[str, ...]]

    @classmethod
    def of(cls, facet: Facet, base: Facet) -> "StoredFacet":
        return cls(
            _difference(base.values, facet.values),
            _difference(base.switch_names, facet.switch_names),
            _difference(base.groups, facet.groups),
        )

    def restore(self, base: Facet) -> Facet:
        return Facet(
            self.values.applied_to(base.values),
            self.switch_names.applied_to(base.switch_names),
            self.groups.applied_to(base.groups),
        )


class StoredShare(Struct, frozen=True, omit_defaults=True, rename="camel"):
    has_answered: bool
    # The nodes of the pending table that it places. `None` for all.
    nodes: list[str] | None = None
    suspect: StoredFacet | None = None
    partial: str = ""
    doubt: str = ""


class StoredTables(Struct, frozen=True, omit_defaults=True):
    """`stages/diff/ledger.py` explains the fields."""

    published: StoredFacet
    pending: StoredFacet
    shares: dict[str, StoredShare] = {}
    unseen: Mapping[str, float] = {}
    missed: frozenset[str] = frozenset()
    settling: Mapping[str, float] = {}
    held: frozenset[str] = frozenset()
    losses: Mapping[str, float] = {}


class StoredFeed(Struct, frozen=True, omit_defaults=True):
    snapshot: StoredSnapshot
    # Empty if only the snapshot is known.
    tables: dict[FacetName, StoredTables] = {}
    providers: Sequence[str] = ()
    overrides: Sequence[Override] = ()
    machines: Mapping[str, str] = {}
    accepted: int = 0
    hold: Hold | None = None
    # The machines whose places a freeze keeps out of the snapshot.
    waiting: Mapping[str, Identity] = {}


class Write(Struct, frozen=True):
    """A sink changed its target. `at` is in seconds since the epoch."""

    sink: str
    at: float
    cause: str


class Freeze(Struct, frozen=True, rename="camel"):
    """Times are seconds since the epoch."""

    since: float
    until: float | None = None
    why: str = ""
    # How many requests it has refused.
    refused: int = 0
    # The revision of the rollback that it keeps in force.
    rollback: int = 0
    # The sinks that have written it. Each may do so once, unless writing is frozen again, which makes this `None`.
    rolled_back: frozenset[str] | None = None
    # What the last of the refused requests would have written.
    refused_targets: tuple[str, ...] = ()

    def __str__(self) -> str:
        until = clock_time(self.until) if self.until else "it is thawed"
        return f"writing is frozen until {until}" + (f": {self.why}" if self.why else "")


class State(Struct, frozen=True):
    version: int = VERSION
    # The config's feed, and each target that requests write.
    feeds: dict[str, StoredFeed] = {}
    freeze: Freeze | None = None
    # What sinks and the cable monitor remember, each in a shape of its own, by `KIND/NAME`.
    memories: dict[str, Raw] = {}
