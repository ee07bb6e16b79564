"""Keeps the name of a merged group of switches for as long as most of its nodes stay together."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from pipeline.model.facet import Facet
from stages.diff.forest import path_pairs


def keep_names(old: Facet, new: Facet) -> Facet:
    # Guarantee 7: a group keeps its name.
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
    for was, now in (*_matched_by_nodes(old, new), *_matched_by_switches(old, new)):
        ours = old.groups[was] != (was,) or len(new.groups[now]) > 1
        if ours and now not in chosen and was not in taken:
            chosen[now] = was
            taken.add(was)
    for group in sorted(new.groups.keys() - chosen.keys()):
        spares = (name for name in new.groups[group] if name not in new.groups and name not in old.groups)
        numbered = (f"{group}-{number}" for number in count(2))
        own = [group] if group not in taken else []
        chosen[group] = next(name for names in (own, spares, numbered) for name in names if name not in taken)
        taken.add(chosen[group])
    return {group: name for group, name in chosen.items() if group != name}


def _matched_by_nodes(old: Facet, new: Facet) -> list[tuple[str, str]]:
    """Each old group with a new one of its tier that has at least half of its remaining nodes. Largest first."""
    shared: Counter[tuple[str, str]] = Counter()
    remaining: Counter[str] = Counter()
    for (before, after), nodes in path_pairs(old, new).items():
        for was, now in zip(before, after, strict=False):
            if was in old.groups and now in new.groups:
                shared[was, now] += nodes
                remaining[was] += nodes
    matched = [pair for pair, nodes in shared.items() if nodes * 2 >= remaining[pair[0]]]
    return sorted(matched, key=lambda pair: (-shared[pair], pair[0] not in new.groups[pair[1]], pair))


def _matched_by_switches(old: Facet, new: Facet) -> list[tuple[str, str]]:
    """Where no node is left to go by, each old leaf group with the new one that has most of its switches."""
    leaves = [{path[0] for path in set(side.values.values())} & side.groups.keys() for side in (old, new)]
    owner = {switch: group for group in sorted(leaves[1]) for switch in new.groups[group]}
    shared = Counter((was, owner[switch]) for was in leaves[0] for switch in old.groups[was] if switch in owner)
    return sorted(pair for pair, switches in shared.items() if switches * 2 > len(old.groups[pair[0]]))


def _display_names(shown: dict[str, str], old: Facet, inherited: set[str]) -> dict[str, str]:
    kept = {switch: name for switch, name in old.switch_names.items() if switch in inherited}
    claimed = set(kept.values())
    return {switch: name for switch, name in shown.items() if name not in claimed} | kept
