"""A ledger to and from the saved state. What only this process has seen is left out."""

from collections.abc import Mapping
from itertools import takewhile

from msgspec.structs import replace

from pipeline.mappings import differing, only, without
from pipeline.model.facet import DOMAINS, FABRIC, Facet, FacetName
from pipeline.model.inventory import Identity
from pipeline.model.observation import Observation
from pipeline.model.revision import Snapshot
from pipeline.model.roster import Roster
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Listing, Scope
from pipeline.state.document import StoredFacet, StoredFeed, StoredShare, StoredSnapshot, StoredTables
from stages.diff.ledger import Ledger, Share, Tables


def stored(ledger: Ledger, snapshot: Snapshot, last: tuple[Topology, StoredSnapshot] | None) -> StoredFeed:
    base, listing, nodes = _facets(snapshot.topology, ledger), ledger.listing, ledger.topology.nodes
    waiting = only(nodes, differing(snapshot.topology.nodes, nodes))
    return StoredFeed(
        StoredSnapshot.of(snapshot, last),
        {kind: _stored_tables(tables, base[kind]) for kind, tables in ledger.tables.items()},
        [scope.provider for scope in listing.scopes],
        list(listing.overrides),
        listing.roster.machines if listing.roster and any(listing.roster.machines.values()) else {},
        ledger.accepted,
        ledger.hold,
        {name: Identity(node.instance, node.region) for name, node in waiting.items()},
    )


def restored(feed: StoredFeed) -> tuple[Ledger, Snapshot]:
    snapshot, roster = feed.snapshot.restore(), Roster(feed.machines) if feed.machines else None
    ledger = Ledger.of(replace(snapshot.topology, roster=roster))
    tables = {kind: _restored_tables(one, ledger.tables[kind].published) for kind, one in feed.tables.items()}
    listing = Listing([*map(Scope, feed.providers)], roster, feed.overrides)
    ledger = replace(ledger, tables=tables or ledger.tables, listing=listing, accepted=feed.accepted, hold=feed.hold)
    return replace(ledger, identities={**ledger.identities, **feed.waiting}), replace(
        snapshot, topology=ledger.topology
    )


def _facets(topology: Topology, ledger: Ledger) -> Mapping[FacetName, Facet]:
    """`topology.facets()`, which the ledger has at hand unless a freeze has parted the two."""
    if not (columns := ledger.columns) or topology.nodes is not ledger.topology.nodes:
        return topology.facets()
    return {FABRIC: Facet(columns.paths, topology.switch_names, topology.groups), DOMAINS: Facet(columns.domains)}


def _stored_tables(tables: Tables, base: Facet) -> StoredTables:
    shares = {
        provider: StoredShare(
            share.has_answered,
            None if share.facet.values is tables.pending.values else _placed_by(provider, tables),
            StoredFacet.of(share.suspect.facet, base) if share.suspect else None,
            share.suspect.partial if share.suspect else "",
            share.doubt,
        )
        for provider, share in tables.shares.items()
    }
    published, pending = (StoredFacet.of(facet, base) for facet in (tables.published, tables.pending))
    return StoredTables(
        published, pending, shares, tables.unseen, tables.missed, tables.settling, tables.held, tables.losses
    )


def _placed_by(provider: str, tables: Tables) -> list[str]:
    """What a provider says of the nodes that an earlier one places is not worth saving."""
    names = tables.shares[provider].facet.values
    for earlier in takewhile(provider.__ne__, tables.shares):
        names = without(names, tables.shares[earlier].facet.values)
    return list(names)


def _restored_tables(saved: StoredTables, base: Facet) -> Tables:
    pending = saved.pending.restore(base)
    shares = {
        provider: Share(
            pending if share.nodes is None else pending.only(dict.fromkeys(share.nodes)),
            share.has_answered,
            suspect=Observation(share.suspect.restore(base), partial=share.partial) if share.suspect else None,
            doubt=share.doubt,
        )
        for provider, share in saved.shares.items()
    }
    published = saved.published.restore(base)
    return Tables(published, pending, shares, saved.unseen, saved.missed, saved.settling, saved.held, saved.losses)
