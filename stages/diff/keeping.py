"""The one way in which a node keeps its place: unseen, held back, or not asked about. Pure."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from pipeline.mappings import only
from pipeline.model.facet import FABRIC, Facet, FacetName
from pipeline.model.matching import majorities, shared_by_tier
from pipeline.model.switch_tree import SwitchTree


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
    tree = SwitchTree(old.values[name] for name in moved)
    grafted = {path: tree.graft(path) for path in sorted(set(values.values()))}
    if any(path != joined for path, joined in grafted.items()):
        values = {name: grafted[path] for name, path in values.items()}
    renamed = _renamed_switches(old, new) if absent else {}
    joined = {
        path: tree.graft(tuple(renamed.get(switch, switch) for switch in path))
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
    successors = majorities(shared_by_tier(old.moves_to(new)))
    return {was: now for was, now in successors if was not in after and now not in before}
