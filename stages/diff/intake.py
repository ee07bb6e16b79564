"""Takes a scan into the ledger: forgets the machines that have gone, and notes each provider's answer. Pure."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.mappings import missing, only
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, FacetName
from pipeline.model.inventory import Inventory
from pipeline.model.observation import Observation
from pipeline.model.overrides import excluded_nodes
from pipeline.model.roster import Roster
from pipeline.runtime.messages import Listing, Reading, Scope
from pipeline.secrets import redact
from pipeline.text import one_line
from stages.diff.lapses import bridged
from stages.diff.ledger import Ledger, Share, Tables
from stages.diff.machines import identify, knows_as, other_instances, other_machines, outdated, retire, share_ids

NO_REASON = "the provider knows nothing of it; check its name and instance ID, and that it is running"


def take_in(before: Ledger, listing: Listing, answers: Mapping[str, Reading], lapse: float) -> Ledger:
    roster, excluded = listing.roster, excluded_nodes(listing.overrides)
    identities = identify(before.identities, listing, answers)
    reissued: list[str] = []
    # Other providers have other IDs for the same machines. The history does not say whose IDs it has.
    providers, earlier = _providers(listing), _providers(before.listing)
    if before.identities and (providers == earlier or (not earlier and share_ids(before.identities, identities))):
        pairs = [(before.latest.get(name), answers.get(name)) for name in providers]
        reissued = other_instances(before.identities, identities, pairs)
    retired = retire(before.retired, before.identities, [*reissued, *missing(before.identities, identities)])
    relisted = other_machines(before.listing.roster, roster)
    latest, fresh = {}, []
    for scope in listing.scopes:
        old, new = before.latest.get(scope.provider), answers.get(scope.provider)
        if new and (not old or new.started != old.started):
            # A slow provider may be speaking of machines that have been replaced since it was asked.
            stale = [*other_machines(new.roster, roster), *outdated(new, retired, identities)]
            latest[scope.provider] = _limited(_widened(new, old, scope), [*stale, *excluded], scope, roster)
            fresh.append(scope.provider)
        elif old:
            # One provider may have met the new machine before the others did.
            stale = [*relisted, *(name for name in reissued if not knows_as(old, name, identities[name].instance))]
            latest[scope.provider] = _limited(old, [*stale, *excluded], scope, roster)
    tables, takes_over = {}, len(providers) == 1 and providers.isdisjoint(_providers(before.listing))
    for kind in FACETS:
        scopes = [scope for scope in listing.scopes if _looks_for(kind, scope, latest.get(scope.provider))]
        # A facet that the operator has turned off loses its nodes unguarded.
        known = before.facet(kind) if any(kind in scope.facets for scope in listing.scopes) else Tables()
        known = known.forgetting([*relisted, *reissued, *_left(known, roster)]).losing(excluded)
        tables[kind] = _shared_out(known, scopes, roster, takes_over=takes_over)
    ledger = replace(
        before,
        tables=_without_unselected(tables, roster),
        listing=listing,
        believed=only(before.believed, providers),
        identities=identities,
        retired=retired,
    )
    return _with_answers(ledger, latest, fresh, lapse)


def _with_answers(ledger: Ledger, latest: dict[str, Reading], fresh: Collection[str], lapse: float) -> Ledger:
    listing, shares = ledger.listing, ledger.facet(DOMAINS).shares
    lapses = {one.provider: ledger.lapses.get(one.provider, {}) for one in listing.scopes if one.reads_clique and lapse}
    for name in fresh:
        if name in lapses:
            latest[name], lapses[name] = bridged(latest[name], shares.get(name), lapses[name], listing, lapse)
        latest[name] = _failing_if_empty(latest[name], name, ledger)
    return replace(ledger, latest=latest, lapses=lapses)


def _providers(listing: Listing) -> set[str]:
    return {scope.provider for scope in listing.scopes}


def _looks_for(kind: FacetName, scope: Scope, latest: Reading | None) -> bool:
    return kind in scope.facets and (not latest or kind in latest.facets)


def _widened(reading: Reading, last: Reading | None, scope: Scope) -> Reading:
    """An answer that places no node does not tell which facets its provider looks for."""
    if any(seen.facet.values for seen in reading.facets.values()):
        return reading
    lacking = Observation(failure=reading.failure)
    kinds = last.facets if last and last.facets else scope.facets
    return replace(reading, facets={kind: reading.facets.get(kind, lacking) for kind in kinds})


def _limited(reading: Reading, stale: Collection[str], scope: Scope, roster: Roster | None) -> Reading:
    def limited(seen: Observation) -> Observation:
        left = missing(seen.facet.values, roster.machines) if roster else []
        return seen.without([*stale, *left, *_out_of_scope(seen.facet.values, scope, roster)])

    return replace(reading, facets={kind: limited(seen) for kind, seen in reading.facets.items()})


def _out_of_scope(names: Mapping[str, object], scope: Scope, roster: Roster | None) -> Collection[str]:
    if scope.nodes is None:
        return ()
    # A selector that suddenly matches none of its nodes is more likely a mistake than their end.
    return names.keys() - (roster.unselected if roster and not scope.nodes else scope.nodes)


def _left(tables: Tables, roster: Roster | None) -> list[str]:
    if not roster:
        return []
    shares = tables.shares.values()
    facets = [
        tables.published,
        tables.pending,
        *(one.facet for one in shares),
        *(one.suspect.facet for one in shares if one.suspect),
    ]
    # Most often these are all one table.
    known: dict[int, Mapping[str, object]] = {id(facet.values): facet.values for facet in facets}
    return [name for table in (*known.values(), tables.losses) for name in missing(table, roster.machines)]


def _shared_out(tables: Tables, scopes: Sequence[Scope], roster: Roster | None, *, takes_over: bool) -> Tables:
    """A share for each of these providers. `takes_over` gives a new lone one all that is pending, whoever said it."""
    first = Share(tables.pending, has_answered=bool(tables.pending.values)) if takes_over else Share()
    shares = {}
    for scope in scopes:
        share = tables.shares.get(scope.provider, first)
        shares[scope.provider] = share.without(_out_of_scope(share.facet.values, scope, roster))
    return replace(tables, shares=shares)


def _without_unselected(tables: dict[FacetName, Tables], roster: Roster | None) -> dict[FacetName, Tables]:
    """A Node that no selector matches any longer has left, as far as this feed goes."""
    shares = [share for one in tables.values() for share in one.shares.values()]
    left = [name for name in roster.unselected if not any(name in one.facet.values for one in shares)] if roster else []
    return {kind: one.forgetting(left) for kind, one in tables.items()}


def _failing_if_empty(reading: Reading, provider: str, ledger: Ledger) -> Reading:
    """Placing no node is a failure, unless every node that the provider used to place has left or is down."""
    is_missed = {
        kind: not seen.facet.values
        and not ledger.listing.down.issuperset(ledger.facet(kind).shares[provider].facet.values)
        for kind, seen in reading.facets.items()
    }
    if failure := _nothing_found(reading, provider, ledger, is_missed=any(is_missed.values())):
        return replace(reading, facets=dict.fromkeys(reading.facets, Observation(failure=failure)))
    facets = dict(reading.facets)
    for kind, seen in reading.facets.items():
        if is_missed[kind] and not seen.failure:
            message = f"the provider found no {'switch' if kind == FABRIC else 'accelerator domain'} for any node"
            facets[kind] = Observation(failure=Failure(message, is_empty_answer=True))
    return replace(reading, facets=facets)


def _nothing_found(reading: Reading, provider: str, ledger: Ledger, *, is_missed: bool) -> Failure | None:
    if any(seen.facet.values for seen in reading.facets.values()):
        return None
    if failures := [seen.failure for seen in reading.facets.values() if seen.failure]:
        return Failure.joined(failures)
    inventory, roster = reading.inventory or Inventory(), ledger.listing.roster
    names = {*inventory.members, *inventory.skipped}
    is_trusted = ledger.has_answered(provider) or _pools_are_away(ledger.listing)
    expects_none = roster and is_trusted and roster.with_gpus.isdisjoint(names - roster.down)
    if roster and not is_missed and (expects_none or not names or _racks_are_away(reading, provider, ledger, names)):
        return None
    message = _why_none_is_placed(reading, inventory, names) if names else "there are no nodes to place"
    return reading.if_empty or Failure(one_line(message), 400 if reading.from_file else 502, is_empty_answer=True)


def _pools_are_away(listing: Listing) -> bool:
    """Whether the config expects racks, and no pool has a node that is up."""
    return any(one.domain_size for one in listing.pools) and all(one.nodes <= listing.down for one in listing.pools)


def _racks_are_away(reading: Reading, provider: str, ledger: Ledger, names: set[str]) -> bool:
    """Whether only pools with no domains are left for a provider that finds nothing else."""
    listing, by_gpu = ledger.listing, ledger.listing.roster.by_gpu if ledger.listing.roster else {}
    if FABRIC in reading.facets or not (ledger.has_answered(provider) or any(one.domain_size for one in listing.pools)):
        return False
    racked = (pool.nodes for pool in listing.pools if pool.is_vague or pool.has_domains(by_gpu))
    return all(map((names - listing.down).isdisjoint, racked))


def _why_none_is_placed(reading: Reading, inventory: Inventory, names: Collection[str]) -> str:
    first = min(names)
    reasons = filter(None, (seen.reasons.get(first) for seen in reading.facets.values()))
    reason = skipped.reason if (skipped := inventory.skipped.get(first)) else "; ".join(reasons)
    return f"none of the {len(names)} nodes could be placed. {first}: {redact(reason) or NO_REASON}"
