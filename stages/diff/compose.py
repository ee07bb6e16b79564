"""Makes one facet of what several providers say: the first that places a node wins. Pure."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import without
from pipeline.model.facet import FABRIC, Facet, FacetName, SwitchPath
from pipeline.runtime.messages import Scope
from stages.diff.carry import Known
from stages.diff.forest import keeping


class Composed(Struct, frozen=True):
    facet: Facet
    providers: Sequence[tuple[Scope, Known]]
    unseen: Mapping[str, float]
    missed: frozenset[str]
    # The nodes whose provider has not answered in this process, and those providers.
    unknown: frozenset[str]
    awaited: tuple[Scope, ...]

    def seen_at(self, name: str) -> float:
        """When a provider last said what `facet` says of this node. Zero if it could not see the node."""
        times = [0.0]
        for scope, known in self.providers:
            if name in known.facet.values:
                return 0.0 if name in known.unseen else known.answered_at
            if scope.nodes is None or name in scope.nodes:
                times.append(known.answered_at)
        return max(times)


def compose(
    kind: FacetName, providers: Sequence[tuple[Scope, Known]], *, listed: Collection[str], published: Facet
) -> Composed:
    """A provider that has not answered yet keeps later ones from its nodes, so that nothing flaps when it does."""
    facet: Facet | None = None
    unseen: dict[str, float] = {}
    missed, unknown, never_answered = set[str](), set[str](), set[str]()
    awaited = []
    for scope, known in providers:
        placed = facet.values if facet else {}
        own = known.without([*placed, *unknown])
        facet = _joined(kind, facet, own.facet, scope.provider) if facet else own.facet
        unseen |= own.unseen
        missed |= own.missed
        if not known.confirmed:
            names = {name for name in listed if name not in placed and (scope.nodes is None or name in scope.nodes)}
            never_answered |= set() if known.answered_at else names - unknown
            unknown |= names
            awaited.append(scope)
    facet = facet or Facet()
    as_published = [name for name in never_answered if name in published.values and name not in facet.values]
    facet = keeping(kind, facet, published, absent=as_published)
    return Composed(facet, providers, unseen, frozenset(missed), frozenset(unknown), tuple(awaited))


def _joined(kind: FacetName, first: Facet, later: Facet, provider: str) -> Facet:
    if kind == FABRIC:
        first, later = _one_forest(first, later, provider)
    shown = set(first.switch_names.values())
    names = {switch: f"{provider}-{name}" if name in shown else name for switch, name in later.switch_names.items()}
    reasons = {
        name: f"{first.reasons[name]}; {reason}" if first.reasons.get(name, reason) != reason else reason
        for name, reason in later.reasons.items()
    }
    return Facet(
        {**first.values, **later.values},
        reasons={**first.reasons, **reasons},
        problems=(*first.problems, *later.problems),
        excluded=first.excluded | later.excluded,
        switch_names={**without(names, first.switches()), **first.switch_names},
        groups={**later.groups, **first.groups},
        links={**later.links, **first.links},
        descriptions={**later.descriptions, **first.descriptions},
        cabled=(*first.cabled, *later.cabled),
    )


def _one_forest(first: Facet, later: Facet, provider: str) -> tuple[Facet, Facet]:
    """Equal IDs are one switch. If the two give it different parents, the later one's gets its provider as a prefix."""
    taken = first.switches()
    if taken.isdisjoint(later_switches := later.switches()):
        return first, later
    parents = {switch: parent for path in set(first.values.values()) for switch, parent in pairwise(path)}

    def upwards(switch: str) -> SwitchPath:
        return (switch, *upwards(parents[switch])) if switch in parents else (switch,)

    ids: dict[str, str] = {}
    for path in sorted(set(later.values.values())):
        ids.setdefault(path[-1], path[-1])
        for above, switch in pairwise(reversed(path)):
            if switch not in ids:
                parent, own = ids[above], switch
                if parents.get(own, parent) != parent or own in upwards(parent):
                    while own in taken or own in later_switches:
                        own = f"{provider}-{own}"
                ids[switch], parents[own] = own, parent

    def rooted(facet: Facet, renamed: Mapping[str, str]) -> dict[str, SwitchPath]:
        paths = {path: upwards(renamed.get(path[0], path[0])) for path in set(facet.values.values())}
        return {name: paths[path] for name, path in facet.values.items()}

    return replace(first, values=rooted(first, {})), replace(
        later,
        values=rooted(later, ids),
        switch_names={ids.get(switch, switch): name for switch, name in later.switch_names.items()},
        groups={ids.get(group, group): switches for group, switches in later.groups.items()},
    )
