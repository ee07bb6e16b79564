"""Makes the pending table of one facet from what each provider observed. The first that places a node wins. Pure."""

from collections.abc import Collection, Mapping
from itertools import pairwise

from msgspec.structs import replace

from pipeline.mappings import missing, without
from pipeline.model.facet import FABRIC, Facet, FacetName, SwitchPath
from pipeline.model.observation import Absence, Observation
from pipeline.model.switch_tree import SwitchTree
from stages.diff.gaps import place_in_known_groups
from stages.diff.keeping import keeping
from stages.diff.ledger import Ledger, Share, Tables
from stages.diff.names import keep_names
from stages.diff.suspect import why_suspect


def observe(
    kind: FacetName, ledger: Ledger, listed: Collection[str], *, max_loss: float, now: float, accepting: bool
) -> tuple[Tables, frozenset[str]]:
    """The new pending table, and the nodes whose provider has not answered in this process.

    Such a provider keeps later ones from its nodes, so that nothing flaps when it does answer.
    """
    before, down = ledger.facet(kind), ledger.listing.down
    after, unknown = Tables(), frozenset[str]()
    for scope in (scope for scope in ledger.listing.scopes if scope.provider in before.shares):
        share, placed = before.shares[scope.provider], after.pending.values
        own, seen = before.placed_by(scope.provider).without(placed), _usable(kind, ledger, scope.provider)
        if seen:
            heeded = seen.without([*placed, *unknown])
            doubt = why_suspect(kind, own.without(unknown), heeded, down=down, max_loss=max_loss)
            share = replace(share, suspect=seen if doubt else None, doubt=doubt)
        if share.suspect:
            seen = share.suspect if accepting else None
        if seen:
            heeded = replace(seen.without([*placed, *unknown]), provisional=seen.provisional | unknown)
            part = _updated(kind, own, heeded, ledger, now=now, drops_missed=share.suspect is not None)
            share = Share(has_answered=True, believed=seen)
        else:
            unseen = {name: since for name, since in before.unseen.items() if name in own.values}
            part = Tables(pending=own, unseen=unseen, missed=before.missed.intersection(unseen))
        after = Tables(
            pending=_joined(kind, after.pending, part.pending, scope.provider) if after.shares else part.pending,
            shares={**after.shares, scope.provider: replace(share, nodes=part.pending.values)},
            unseen={**after.unseen, **part.unseen},
            missed=after.missed | part.missed,
        )
        if not share.believed:
            unknown = unknown.union(name for name in listed if name not in placed and scope.covers(name))
    return after, unknown


def _usable(kind: FacetName, ledger: Ledger, provider: str) -> Observation | None:
    reading = ledger.latest.get(provider)
    return reading.facets[kind] if reading and not reading.facets[kind].failure else None


def _updated(
    kind: FacetName, own: Facet, seen: Observation, ledger: Ledger, *, now: float, drops_missed: bool
) -> Tables:
    """One provider's nodes after its answer. Not seeing a node is no evidence that it moved."""
    before, listing, facet = ledger.facet(kind), ledger.listing, seen.facet
    if kind == FABRIC and own.values:
        facet = facet.without([name for name in seen.provisional if name in own.values])
        facet = place_in_known_groups(own, facet) if seen.partial else keep_names(own, facet)
    absent = {
        name: seen.absence(name, down=listing.down, has_roster=listing.roster is not None)
        for name in missing(own.values, facet.values)
    }
    lost = (Absence.NONE, Absence.MISSED) if drops_missed else (Absence.NONE,)
    kept = [name for name, why in absent.items() if why not in lost]
    missed = before.missed if seen.partial else frozenset(name for name in kept if absent[name] is Absence.MISSED)
    return Tables(
        pending=keeping(kind, facet, own, absent=kept),
        unseen={name: before.unseen.get(name, now) for name in kept if name not in seen.provisional},
        missed=missed.intersection(kept),
    )


def _joined(kind: FacetName, first: Facet, later: Facet, provider: str) -> Facet:
    if kind == FABRIC:
        first, later = _one_tree(first, later, provider)
    shown = set(first.switch_names.values())
    names = {switch: f"{provider}-{name}" if name in shown else name for switch, name in later.switch_names.items()}
    return Facet(
        {**first.values, **later.values},
        switch_names={**without(names, first.switches()), **first.switch_names},
        groups={**later.groups, **first.groups},
        links={**later.links, **first.links},
        descriptions={**later.descriptions, **first.descriptions},
    )


def _one_tree(first: Facet, later: Facet, provider: str) -> tuple[Facet, Facet]:
    """Equal IDs are one switch. If the two give it different parents, the later one's gets its provider as a prefix."""
    taken = first.switches()
    if taken.isdisjoint(later_switches := later.switches()):
        return first, later
    tree, ids = SwitchTree(first.values.values()), dict[str, str]()
    for path in sorted(set(later.values.values())):
        ids.setdefault(path[-1], path[-1])
        for above, switch in pairwise(reversed(path)):
            if switch not in ids:
                parent, own = ids[above], switch
                if tree.parent(own) not in (None, parent) or own in tree.to_root((parent,)):
                    while own in taken or own in later_switches:
                        own = f"{provider}-{own}"
                ids[switch] = own
                tree.add((own, parent))

    def rooted(facet: Facet, renamed: Mapping[str, str]) -> dict[str, SwitchPath]:
        paths = {path: tree.to_root((renamed.get(path[0], path[0]),)) for path in set(facet.values.values())}
        return {name: paths[path] for name, path in facet.values.items()}

    return replace(first, values=rooted(first, {})), replace(
        later,
        values=rooted(later, ids),
        switch_names={ids.get(switch, switch): name for switch, name in later.switch_names.items()},
        groups={ids.get(group, group): switches for group, switches in later.groups.items()},
    )
