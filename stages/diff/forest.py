"""Joins remembered paths to newer ones, so that no switch gets a second parent."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from pipeline.mappings import only
from pipeline.model.facet import FABRIC, Facet, FacetName, SwitchPath


class Forest:
    """Known paths, to which others can be joined."""

    def __init__(self, paths: Iterable[SwitchPath]) -> None:
        self._upwards: dict[str, SwitchPath] = {}
        for path in set(paths):
            self._add(path)

    def __contains__(self, switch: str) -> bool:
        return switch in self._upwards

    def graft(self, path: SwitchPath) -> SwitchPath:
        """`path` as far as its first known switch, then on as that switch's own path goes."""
        known = next((tier for tier, switch in enumerate(path) if switch in self), None)
        if known == 0:
            return self._upwards[path[0]]
        grafted = path if known is None else path[:known] + self._upwards[path[known]]
        self._add(grafted)
        return grafted

    def _add(self, path: SwitchPath) -> None:
        for tier, switch in enumerate(path):
            self._upwards.setdefault(switch, path[tier:])


def keeping(kind: FacetName, new: Facet, old: Facet, *, absent: Collection[str], moved: Collection[str] = ()) -> Facet:
    """`new`, with these nodes where `old` has them.

    The switches of `absent` nodes follow the new tree. Those of `moved` nodes keep their old parents, or the move
    would be published after all.
    """
    if not absent and not moved:
        return new
    values = {**new.values, **only(old.values, moved)}
    if kind != FABRIC:
        return replace(new, values=values | only(old.values, absent))
    forest = Forest(old.values[name] for name in moved)
    grafted = {path: forest.graft(path) for path in sorted(set(values.values()))}
    if any(path != joined for path, joined in grafted.items()):
        values = {name: grafted[path] for name, path in values.items()}
    renamed = _renamed_switches(old, new) if absent else {}
    joined = {
        path: forest.graft(tuple(renamed.get(switch, switch) for switch in path))
        for path in sorted({old.values[name] for name in absent})
    }
    values |= {name: joined[old.values[name]] for name in sorted(absent)}
    switches = set[str]().union(*{values[name] for name in (*absent, *moved)})
    groups = only(old.groups, switches)
    return replace(
        new,
        values=values,
        switch_names={**only(old.switch_names, switches), **new.switch_names},
        groups={**groups, **new.groups},
        descriptions={**only(old.descriptions, switches.union(*groups.values())), **new.descriptions},
    )


def _renamed_switches(old: Facet, new: Facet) -> Mapping[str, str]:
    """For each switch that is gone, the new one that has most of its nodes. An unseen node goes with them."""
    before, after = old.switches(), new.switches()
    if before <= after or after <= before:
        return {}
    shared: Counter[tuple[str, str]] = Counter()
    remaining: Counter[str] = Counter()
    for (was, now), nodes in path_pairs(old, new).items():
        for old_switch, new_switch in zip(was, now, strict=False):
            shared[old_switch, new_switch] += nodes
            remaining[old_switch] += nodes
    return {
        was: now
        for (was, now), nodes in shared.items()
        if was not in after and now not in before and nodes * 2 > remaining[was]
    }


def path_pairs(old: Facet, new: Facet) -> Counter[tuple[SwitchPath, SwitchPath]]:
    """How many nodes had the first path and have the second."""
    pairs = Counter(zip(old.values.values(), map(new.values.get, old.values), strict=True))
    return Counter({(was, now): nodes for (was, now), nodes in pairs.items() if now})
