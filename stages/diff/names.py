"""Keeps the IDs that switches were published under. A merged group keeps its own while most of its nodes stay."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import count, pairwise

from msgspec.structs import replace

from pipeline.model.facet import Facet
from pipeline.model.matching import Shared, majorities, match_groups, shared_by_tier


def keep_aliases(old: Facet, new: Facet, aliases: Mapping[str, str]) -> Facet:
    """A switch takes its alias if `old` has that under the same parent."""
    if not aliases or old.values is new.values:
        return new
    links = {link for path in set(old.values.values()) for link in pairwise(path)}
    if {switch for switch, _ in links}.isdisjoint(aliases.values()):
        return new
    paths = {}
    for path in set(new.values.values()):
        kept = path[-1:]
        for switch in reversed(path[:-1]):
            kept = (aliases[switch] if (aliases.get(switch), kept[0]) in links else switch, *kept)
        paths[path] = kept
    return replace(new, values=dict(zip(new.values, map(paths.__getitem__, new.values.values()), strict=True)))


def keep_names(old: Facet, new: Facet) -> Facet:
    renamed = _renames(old, new) if old.groups and new.groups else {}
    if not renamed:
        return new
    paths = {path: tuple(renamed.get(switch, switch) for switch in path) for path in set(new.values.values())}
    shown = {renamed.get(switch, switch): name for switch, name in new.switch_names.items()}
    return replace(
        new,
        values={name: paths[path] for name, path in new.values.items()},
        groups={renamed.get(group, group): switches for group, switches in new.groups.items()},
        switch_names=_display_names(shown, old, inherited=set(renamed.values())),
    )


def _renames(old: Facet, new: Facet) -> dict[str, str]:
    # A lone switch under its own ID bears the provider's name, not ours, and keeps it.
    chosen = {group: group for group, switches in new.groups.items() if switches == (group,) == old.groups.get(group)}
    taken = set(chosen)
    for shared in (_shared_nodes(old, new), _shared_switches(old, new)):
        candidates = {
            (was, now): members
            for (was, now), members in shared.items()
            if was not in taken and now not in chosen and (old.groups[was] != (was,) or len(new.groups[now]) > 1)
        }
        matched = match_groups(candidates, is_namesake=lambda was, now: was in new.groups[now])
        chosen |= {now: was for was, now in matched.items()}
        taken.update(matched)
    for group in sorted(new.groups.keys() - chosen.keys()):
        chosen[group] = next(name for name in _names_for(group, old, new) if name not in taken)
        taken.add(chosen[group])
    return {group: name for group, name in chosen.items() if group != name}


def _names_for(group: str, old: Facet, new: Facet) -> Iterator[str]:
    """Its own name, or if another group has kept that, a switch's that is no group's."""
    yield group
    yield from (name for name in new.groups[group] if name not in new.groups and name not in old.groups)
    yield from (f"{group}-{number}" for number in count(2))


def _shared_nodes(old: Facet, new: Facet) -> Shared:
    """Each old group with a new one of its tier that has at least half of its remaining nodes."""
    shared = shared_by_tier(old.moves_to(new))
    of_groups = {(was, now): nodes for (was, now), nodes in shared.items() if was in old.groups and now in new.groups}
    return majorities(of_groups, with_ties=True)


def _shared_switches(old: Facet, new: Facet) -> Shared:
    """Where no node is left to go by, each old leaf group with the new one that has most of its switches."""
    leaves = [{path[0] for path in set(side.values.values())} & side.groups.keys() for side in (old, new)]
    owner = {switch: group for group in sorted(leaves[1]) for switch in new.groups[group]}
    shared = Counter((was, owner[switch]) for was in leaves[0] for switch in old.groups[was] if switch in owner)
    return {pair: switches for pair, switches in shared.items() if switches * 2 > len(old.groups[pair[0]])}


def _display_names(shown: dict[str, str], old: Facet, inherited: set[str]) -> dict[str, str]:
    kept = {switch: name for switch, name in old.switch_names.items() if switch in inherited}
    claimed = set(kept.values())
    return {switch: name for switch, name in shown.items() if name not in claimed} | kept
