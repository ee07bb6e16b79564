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
from stages.diff.names import keep_aliases, keep_names
from stages.diff.suspect import why_suspect


def observe(
    kind: FacetName, ledger: Ledger, listed: Collection[str], *, max_loss: float, now: float, accepting: bool
) -> tuple[Tables, frozenset[str]]:
    """The new pending table, and the nodes whose provider has not answered in this process.

    Such a provider keeps later ones from its nodes, so that nothing flaps when it does answer.
    """
    before, listing = ledger.facet(kind), ledger.listing
    after, unknown = Tables(), frozenset[str]()
    for scope in (scope for scope in listing.scopes if scope.provider in before.shares):
        share, seen = before.shares[scope.provider], _usable(kind, ledger, scope.provider)
        if seen:
            doubt = why_suspect(kind, share.facet, seen, down=listing.down, max_loss=max_loss)
            share = replace(share, suspect=seen if doubt else None, doubt=doubt)
        if share.suspect:
            seen = share.suspect if accepting else None
        unseen, missed = before.unseen, before.missed
        if seen:
            share, unseen, missed = _updated(kind, share, seen, ledger, now)
        placed = after.pending.values
        own = share.facet.without([*placed, *unknown])
        after = Tables(
            pending=_joined(kind, after.pending, own, scope.provider) if after.shares else own,
            shares={**after.shares, scope.provider: share},
            unseen={**after.unseen, **{name: since for name, since in unseen.items() if name in own.values}},
            missed=after.missed.union(filter(own.values.__contains__, missed)),
        )
        if not share.believed:
            unknown = unknown.union(name for name in listed if name not in placed and scope.covers(name))
    awaited = [name for name in unknown if name in before.pending.values and name not in after.pending.values]
    return replace(after, pending=keeping(kind, after.pending, before.pending, absent=awaited)), unknown


def _usable(kind: FacetName, ledger: Ledger, provider: str) -> Observation | None:
    reading = ledger.latest.get(provider)
    return reading.facets[kind] if reading and not reading.facets[kind].failure else None


def _updated(
    kind: FacetName, share: Share, seen: Observation, ledger: Ledger, now: float
) -> tuple[Share, Mapping[str, float], frozenset[str]]:
    """A share after an answer that is believed, with its unseen and its missed nodes.

    Not seeing a node is no evidence that it moved. But to accept a suspect scan is to accept what it missed.
    """
    before, listing, old, facet = ledger.facet(kind), ledger.listing, share.facet, seen.facet
    if kind == FABRIC and old.values:
        facet = keep_aliases(old, facet, seen.aliases)
        facet = facet.only(without(facet.values, [name for name in seen.provisional if name in old.values]))
        facet = place_in_known_groups(old, facet) if seen.partial else keep_names(old, facet)
    absent = {
        name: seen.absence(name, down=listing.down, has_roster=listing.roster is not None)
        for name in missing(old.values, facet.values)
    }
    lost = (Absence.NONE, Absence.MISSED) if share.suspect else (Absence.NONE,)
    kept = [name for name, why in absent.items() if why not in lost]
    missed = before.missed if seen.partial else frozenset(name for name in kept if absent[name] is Absence.MISSED)
    unseen = {name: before.unseen.get(name, now) for name in kept if name not in seen.provisional}
    return Share(keeping(kind, facet, old, absent=kept), True, seen), unseen, missed.intersection(kept)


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
