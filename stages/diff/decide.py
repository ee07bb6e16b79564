"""From what a feed knows to the topology that it publishes, and the change that it holds. Pure."""

from collections.abc import Collection, Mapping

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import differing, without
from pipeline.model.changes import Changes, compare
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, Facet, FacetName
from pipeline.model.topology import Topology, Unknown
from pipeline.runtime.messages import Hold
from stages.diff.assemble import Assembled, assemble
from stages.diff.carry import believe
from stages.diff.compose import Composed, compose
from stages.diff.guard import Guarded, Rules, Verdict, guard
from stages.diff.knowledge import Knowledge
from stages.diff.overrides import Corrected, apply_overrides, winners_of

_Names = Mapping[FacetName, Collection[str]]


class Decision(Struct, frozen=True):
    knowledge: Knowledge
    assembled: Assembled
    composed: Mapping[FacetName, Composed]
    verdicts: Mapping[FacetName, Verdict]


class Offer(Struct, frozen=True):
    """A change that an operator can accept, and what accepting it leads to."""

    hold: Hold
    decision: Decision


def decide(
    knowledge: Knowledge, previous: Assembled, *, rules: Rules, now: float, accepted: _Names | None = None
) -> Decision:
    """Compose, guard and override each facet. Changes to the `accepted` nodes pass the guard."""
    listing, listed = knowledge.listing, _listed(knowledge, previous.topology)
    winners, down = winners_of(listing.overrides, listed), listing.roster.down if listing.roster else frozenset()
    composed, verdicts = {}, {}
    for kind in FACETS:
        providers = [
            (scope, known)
            for scope in listing.scopes
            if (known := knowledge.providers[scope.provider].facets.get(kind))
        ]
        # A facet that the operator has turned off loses its nodes unguarded.
        before = knowledge.facet(kind) if any(kind in scope.facets for scope in listing.scopes) else Guarded()
        composed[kind] = compose(kind, providers, listed=listed, published=before.facet)
        exempt = {*winners[kind], *(accepted[kind] if accepted else ())}
        verdicts[kind] = guard(kind, before, composed[kind], rules=rules, exempt=exempt, down=down, now=now)
    knowledge = replace(knowledge, guarded={kind: verdict.guarded for kind, verdict in verdicts.items()})
    found = Corrected(
        {kind: verdicts[kind].guarded.facet for kind in FACETS}, {kind: composed[kind].unknown for kind in FACETS}
    )
    corrected = apply_overrides(listing.overrides, winners, found, listed)
    evidence = Topology(
        unknown=_unknown(composed, corrected, is_listed=listing.roster is not None),
        unseen={name: at for kind in FACETS for name, at in without(composed[kind].unseen, winners[kind]).items()},
        placed_by={
            kind: [(scope.provider, known.facet.values) for scope, known in composed[kind].providers] for kind in FACETS
        },
    )
    return Decision(knowledge, assemble(previous, knowledge, corrected, listed, evidence), composed, verdicts)


def held_change(decision: Decision, *, rules: Rules, now: float) -> Offer | None:
    knowledge, verdicts = decision.knowledge, decision.verdicts
    causes = [
        f"the {kind} that provider {name} reports is suspect: {known.suspect.why}"
        for name, memory in knowledge.providers.items()
        for kind, known in memory.facets.items()
        if known.suspect
    ]
    causes += (cause for verdict in verdicts.values() for cause in verdict.causes)
    if not causes:
        return None
    held = {kind: _kept_back(verdict.guarded, decision.composed[kind].facet) for kind, verdict in verdicts.items()}
    dropped = {kind: verdict.missed for kind, verdict in verdicts.items()}
    return _offer(decision, "; ".join(causes), held, dropped, rules=rules, now=now, believes_suspects=True)


def _kept_back(guarded: Guarded, wanted: Facet) -> frozenset[str]:
    """The held nodes, and any new node that joined them on a switch whose move is held."""
    if not guarded.held:
        return guarded.held
    moved = differing(guarded.facet.values, wanted.values)
    return guarded.held.union(name for name in moved if name in wanted.values and name not in guarded.settling)


def unseen_change(decision: Decision, *, rules: Rules, now: float) -> Offer | None:
    """Nodes that are up and unseen keep their place, until an operator accepts that they have lost it."""
    roster = decision.knowledge.listing.roster
    dropped = {kind: set(one.unseen) - (roster.down if roster else set()) for kind, one in decision.composed.items()}
    if not any(dropped.values()):
        return None
    return _offer(decision, "they are unseen", dropped, dropped, rules=rules, now=now, believes_suspects=False)


def _offer(
    decision: Decision, cause: str, held: _Names, dropped: _Names, *, rules: Rules, now: float, believes_suspects: bool
) -> Offer:
    from hashlib import sha256

    knowledge = decision.knowledge
    accepted = {kind: set(held[kind]) for kind in FACETS}
    providers = {}
    for name, memory in knowledge.providers.items():
        facets, believed = {}, memory.believed
        for kind, known in memory.facets.items():
            after = known
            if believes_suspects and known.suspect:
                after = believe(kind, known, known.suspect.facet, roster=knowledge.listing.roster, now=now)
                after, believed = after.without(after.missed), believed if memory.failure else memory.latest
            facets[kind] = after.without(dropped[kind])
            accepted[kind].update(differing(known.facet.values, facets[kind].facet.values))
        providers[name] = replace(memory, facets=facets, believed=believed)
    guarded = {kind: replace(one, losses={}) for kind, one in knowledge.guarded.items()}
    knowledge = replace(knowledge, providers=providers, guarded=guarded, accepted=knowledge.accepted + 1)
    result = decide(knowledge, decision.assembled, rules=rules, now=now, accepted=accepted)
    changes = compare(decision.assembled.topology, result.assembled.topology)
    lost = _lost(changes)
    # New nodes are left out of the ID, or it would never hold still on a growing cluster.
    content = "\n".join([str(knowledge.accepted), *lost, *map(str, changes.moved)])
    return Offer(Hold(sha256(content.encode()).hexdigest()[:12], lost, changes, cause, now), result)


def _lost(changes: Changes) -> tuple[str, ...]:
    in_part = (
        move.node
        for move in changes.moved
        if (move.before.path and not move.after.path) or (move.before.domain and not move.after.domain)
    )
    return tuple(sorted([*changes.removed, *in_part]))


def _listed(knowledge: Knowledge, previous: Topology) -> Mapping[str, object]:
    """The nodes that a topology speaks of, placed or not."""
    listing = knowledge.listing
    if roster := listing.roster:
        return without(roster.machines, roster.unselected.difference(*(one.nodes for one in listing.overrides)))
    inventories = [memory.inventory for memory in knowledge.providers.values()]
    tables: list[Mapping[str, object]] = [table for one in inventories if one for table in (one.members, one.skipped)]
    # A node stays while its provider has yet to list it again, or while an override names it.
    tables += [] if all(inventories) else [previous.nodes, previous.unplaced]
    tables.append({name: None for one in listing.overrides for name in one.nodes if name in previous.nodes})
    tables = [table for table in tables if table]
    return tables[0] if len(tables) == 1 else {name: None for table in tables for name in table}


def _unknown(composed: Mapping[FacetName, Composed], corrected: Corrected, *, is_listed: bool) -> Unknown:
    of_unlisted = frozenset(kind for kind in FACETS if composed[kind].awaited and not is_listed)
    providers: dict[str, tuple[str, ...]] = {
        kind: tuple(scope.provider for scope in composed[kind].awaited)
        for kind in FACETS
        if corrected.unknown[kind] or kind in of_unlisted
    }
    return Unknown(corrected.unknown[FABRIC], corrected.unknown[DOMAINS], of_unlisted, providers)
