"""All that a feed remembers between discoveries."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import Inputs, without
from pipeline.model.facet import FACETS, Facet, FacetName, Value
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.observation import Observation
from pipeline.model.revision import Hold
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Listing, Reading
from stages.diff.machines import Retired


class Share(Struct, frozen=True):
    """One provider's part in a facet."""

    # What it says, with each node that it does not see where it was. No later provider takes such a node over.
    facet: Facet = Facet()
    has_answered: bool = False
    # Its last answer that was believed in this process.
    believed: Observation | None = None
    # A later answer that is held whole, and why.
    suspect: Observation | None = None
    doubt: str = ""

    def without(self, names: Collection[str]) -> "Share":
        return replace(self, facet=self.facet.without(names), suspect=self.suspect and self.suspect.without(names))


class Tables(Struct, frozen=True):
    """One facet of every node, before any override. Times are seconds since the epoch."""

    published: Facet = Facet()
    # The shares in one, where the first that has a node wins. What differs from `published` waits.
    pending: Facet = Facet()
    # By provider ID, in their order.
    shares: Mapping[str, Share] = {}
    # For each node that is kept from memory, when it was first not seen.
    unseen: Mapping[str, float] = {}
    # Those of them that a complete scan should have found.
    missed: frozenset[str] = frozenset()
    # The changes that wait for `guard.settle`, each since it was first seen, and those that wait for an operator.
    settling: Mapping[str, float] = {}
    held: frozenset[str] = frozenset()
    # The nodes that lost their value within `guard.window`, and when.
    losses: Mapping[str, float] = {}

    def losing(self, names: Collection[str]) -> "Tables":
        """As if the providers had said that these nodes have no value."""
        if not names:
            return self
        return replace(
            self,
            pending=self.pending.without(names),
            shares={provider: share.without(names) for provider, share in self.shares.items()},
            unseen=without(self.unseen, names),
            missed=self.missed.difference(names),
        )

    def forgetting(self, names: Collection[str]) -> "Tables":
        """Without these machines, whose going is no loss."""
        if not names:
            return self
        return replace(
            self.losing(names),
            published=self.published.without(names),
            settling=without(self.settling, names),
            held=self.held.difference(names),
            losses=without(self.losses, names),
        )


class Columns(Struct, frozen=True):
    """What a topology's nodes were made of. Only a node whose row has changed is made again."""

    identities: Mapping[str, Identity]
    paths: Mapping[str, Value]
    domains: Mapping[str, Value]
    labels: Mapping[str, Mapping[str, str]]
    # A model's labels are published as written, except on the nodes whose domain is overridden.
    verbatim: bool = False
    overridden: Mapping[str, object] = {}

    def inputs(self) -> Inputs:
        return Inputs((self.identities, self.paths, self.domains, self.labels, self.overridden), self.verbatim)


class Ledger(Struct, frozen=True):
    tables: Mapping[FacetName, Tables] = {}
    listing: Listing = Listing()
    # By provider ID, its latest answer in this process, and the latest of which nothing was doubted.
    latest: Mapping[str, Reading] = {}
    believed: Mapping[str, Reading] = {}
    identities: Mapping[str, Identity] = {}
    retired: Retired = ()
    # By provider ID and node, since when its answers have lacked a domain that its share still has.
    lapses: Mapping[str, Mapping[str, float]] = {}

    # The published tables with the overrides. `columns` is `None` if it was not made here.
    topology: Topology = Topology()
    columns: Columns | None = None
    # What an operator can accept: a change that the guard holds, or else the loss of the nodes that are up and unseen.
    hold: Hold | None = None
    unseen_loss: Hold | None = None
    # How many have been accepted. It goes into their IDs, so that an old ID accepts nothing later.
    accepted: int = 0

    @classmethod
    def of(cls, topology: Topology) -> "Ledger":
        """One that knows only what was published. The first providers that answer take it over."""
        tables = {kind: Tables(facet, facet) for kind, facet in topology.facets().items()}
        identities = {name: Identity(node.instance, node.region) for name, node in topology.nodes.items()}
        return cls(tables, identities=identities, topology=topology)

    def facet(self, kind: FacetName) -> Tables:
        return self.tables.get(kind) or Tables()

    def shares_of(self, provider: str) -> Iterator[tuple[FacetName, Share]]:
        return ((kind, share) for kind in FACETS if (share := self.facet(kind).shares.get(provider)))

    def has_answered(self, provider: str) -> bool:
        return any(share.has_answered for _, share in self.shares_of(provider))

    @property
    def is_confirmed(self) -> bool:
        return any(share.believed for tables in self.tables.values() for share in tables.shares.values())

    @property
    def can_be_first(self) -> bool:
        """A first revision places a node, unless every provider has answered and the configured racks are away."""
        if self.topology.nodes:
            return True
        readings = [self.latest.get(scope.provider) for scope in self.listing.scopes]
        has_racks = any(pool.domain_size for pool in self.listing.pools)
        return has_racks and bool(self.topology.unplaced) and all(one and not one.failure for one in readings)

    def inventory_of(self, provider: str) -> Inventory | None:
        """A provider's own list of nodes is only as good as the scan that it came from."""
        latest = self.latest.get(provider)
        is_listed = latest and latest.roster and latest.inventory
        reading = latest if is_listed or not self.has_answered(provider) else self.believed.get(provider)
        return reading.inventory if reading else None

    def offers(self, change: str) -> bool:
        return any(one and one.id == change for one in (self.hold, self.unseen_loss))
