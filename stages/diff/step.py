"""The one step from a ledger and a scan to the next ledger. Pure."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pipeline.mappings import missing, without
from pipeline.model.changes import compare
from pipeline.model.facet import FACETS, Facet, FacetName
from pipeline.model.revision import Hold
from pipeline.runtime.messages import Listing, Reading
from stages.diff.assemble import assemble
from stages.diff.guard import Rules, guard, too_many_missed
from stages.diff.intake import take_in
from stages.diff.keeping import keeping
from stages.diff.ledger import Ledger, Tables
from stages.diff.observe import observe
from stages.diff.overrides import winners_of


def step(
    before: Ledger,
    listing: Listing,
    answers: Mapping[str, Reading],
    *,
    rules: Rules,
    now: float,
    accept: str = "",
    is_frozen: bool = False,
) -> Ledger:
    """The same answers may come twice. `accept` is the ID of a change to let through, if it is still on offer."""
    known = take_in(before, listing, answers, rules.lapse)
    after, if_accepted = _with_offer(*_decide(known, rules, now), rules, now)
    if if_accepted and after.offers(accept):
        after, _ = _with_offer(if_accepted, [], rules, now)
    if is_frozen:
        # The guard goes on comparing with what it let through before the freeze.
        after = replace(after, tables={kind: _unpublished(after.tables[kind], known.tables[kind]) for kind in FACETS})
    if listing.roster and not listing.is_whole:
        machines = listing.roster.machines
        tables = {kind: _with_unlisted(kind, after.tables[kind], before.facet(kind), machines) for kind in FACETS}
        after = replace(after, tables=tables)
    return after


def _decide(ledger: Ledger, rules: Rules, now: float, *, accepting: bool = False) -> tuple[Ledger, list[str]]:
    """Observe, guard and override each facet. Also gives the causes of a hold."""
    listing, answered = ledger.listing, {name: one for name, one in ledger.latest.items() if not one.failure}
    listed = _listed(replace(ledger, believed={**ledger.believed, **answered}))
    winners = winners_of(listing.overrides, listed)
    tables, unknown, causes = {}, {}, list[str]()
    for kind in FACETS:
        seen, unknown[kind] = observe(kind, ledger, listed, max_loss=rules.max_loss, now=now, accepting=accepting)
        tables[kind], held = guard(
            kind, ledger.facet(kind), seen, listing, rules=rules, exempt=winners[kind], now=now, accepting=accepting
        )
        causes += held
    ledger = replace(ledger, tables=tables)
    doubts = [
        (scope.provider, f"the {kind} that provider {scope.provider} reports is suspect: {share.doubt}")
        for scope in listing.scopes
        for kind, share in ledger.shares_of(scope.provider)
        if share.suspect
    ]
    ledger = replace(ledger, believed={**ledger.believed, **without(answered, dict(doubts))})
    return assemble(ledger, _listed(ledger), unknown), [*(cause for _, cause in doubts), *causes]


def _listed(ledger: Ledger) -> Mapping[str, object]:
    """The nodes that a topology speaks of, placed or not."""
    listing, previous = ledger.listing, ledger.topology
    if roster := listing.roster:
        return without(roster.machines, roster.unselected.difference(*(one.nodes for one in listing.overrides)))
    inventories = [ledger.inventory_of(scope.provider) for scope in listing.scopes]
    tables: list[Mapping[str, object]] = [table for one in inventories if one for table in (one.members, one.skipped)]
    # A node stays while its provider has yet to list it again, or while an override names it.
    tables += [] if all(inventories) else [previous.nodes, previous.unplaced]
    tables.append({name: None for one in listing.overrides for name in one.nodes if name in previous.nodes})
    tables = [table for table in tables if table]
    return tables[0] if len(tables) == 1 else {name: None for table in tables for name in table}


def _with_offer(ledger: Ledger, causes: list[str], rules: Rules, now: float) -> tuple[Ledger, Ledger | None]:
    """The ledger with what an operator can accept, and the ledger that accepting it leads to."""
    listing, since = ledger.listing, ledger.hold.since if ledger.hold else now
    ledger = replace(ledger, hold=None, unseen_loss=None)
    dropped: dict[FacetName, Collection[str]]
    if causes:
        winners = winners_of(listing.overrides, _listed(ledger))
        dropped = {kind: too_many_missed(one, listing, rules, winners[kind]) for kind, one in ledger.tables.items()}
    else:
        dropped = {kind: one.unseen.keys() - listing.down for kind, one in ledger.tables.items()}
        if not any(dropped.values()):
            return ledger, None
    tables = {kind: one.losing(dropped[kind]) for kind, one in ledger.tables.items()}
    accepted, _ = _decide(replace(ledger, tables=tables, accepted=ledger.accepted + 1), rules, now, accepting=True)
    offer = _offer(ledger, accepted, "; ".join(causes) or "they are unseen", since)
    return replace(ledger, hold=offer) if causes else replace(ledger, unseen_loss=offer), accepted


def _offer(ledger: Ledger, accepted: Ledger, cause: str, since: float) -> Hold:
    from hashlib import sha256

    changes = compare(ledger.topology, accepted.topology)
    # New nodes are left out of the ID, or it would never hold still on a growing cluster.
    content = "\n".join([str(accepted.accepted), *changes.lost(), *map(str, changes.moved)])
    return Hold(sha256(content.encode()).hexdigest()[:12], changes, cause, since)


def _unpublished(after: Tables, before: Tables) -> Tables:
    return replace(
        after, published=before.published, losses=before.losses, settling={**before.settling, **after.settling}
    )


def _with_unlisted(kind: FacetName, after: Tables, before: Tables, listed: Mapping[str, object]) -> Tables:
    def restored(new: Facet, old: Facet) -> Facet:
        return keeping(kind, new, old, absent=[name for name in missing(old.values, listed) if name not in new.values])

    # A request that names another provider takes over what the last one said.
    shares = {
        provider: replace(
            share, facet=restored(share.facet, old.facet if (old := before.shares.get(provider)) else before.pending)
        )
        for provider, share in after.shares.items()
    }
    return replace(
        after,
        shares=shares,
        published=restored(after.published, before.published),
        pending=restored(after.pending, before.pending),
        losses={**without(before.losses, listed), **after.losses},
    )
