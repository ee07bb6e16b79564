"""Applies the operator's overrides to the two facets. Pure."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import without
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, Facet, FacetName, SwitchPath, Value
from pipeline.model.overrides import Correction, Override
from pipeline.model.problems import Problem
from pipeline.model.switch_tree import SwitchTree
from pipeline.model.topology import is_host_name
from pipeline.text import one_line, some

# By facet, the override that has the last word on each node.
Winners = Mapping[FacetName, Mapping[str, Override]]


class Corrected(Struct, frozen=True):
    facets: Mapping[FacetName, Facet]
    unknown: Mapping[FacetName, frozenset[str]]
    corrections: Mapping[str, Correction] = {}
    notes: Sequence[Problem] = ()


def winners_of(overrides: Sequence[Override], listed: Collection[str]) -> Winners:
    winners: dict[FacetName, dict[str, Override]] = {FABRIC: {}, DOMAINS: {}}
    for override in overrides:
        names = [name for name in sorted(override.nodes) if name in listed and is_host_name(name)]
        for kind, table in winners.items():
            for name in names:
                if override.exclude or any(_given(override, kind)):
                    table[name] = override
                elif name in table and table[name].exclude:
                    del table[name]
    return winners


def apply_overrides(
    overrides: Sequence[Override], winners: Winners, found: Corrected, listed: Collection[str]
) -> Corrected:
    """`found` is what the providers say. Its evidence stays as it is: an override invents no cable."""
    if not overrides:
        return found
    facets, unknown = {}, {}
    faults: dict[str, str] = {}
    for kind in FACETS:
        facets[kind], unknown[kind] = _apply(kind, winners[kind], found.facets[kind], found.unknown[kind], faults)
    paths, domains = (found.facets[kind].values for kind in FACETS)
    corrections = {
        name: Correction(
            tuple(dict.fromkeys(winners[kind][name] for kind in FACETS if name in winners[kind])),
            paths.get(name, ()),
            domains.get(name, (None,))[0],
        )
        for name in sorted({*winners[FABRIC], *winners[DOMAINS]})
    }
    corrected = Corrected(facets, unknown, corrections)
    return replace(corrected, notes=[*_notes(overrides, found, corrected, listed, faults)])


def _given(override: Override, kind: FacetName) -> tuple[Value, str]:
    """The value that it spells out, and the node whose value it borrows."""
    if kind == FABRIC:
        return override.path, override.leaf_of
    return (override.domain,) if override.domain else (), override.domain_of


def _apply(
    kind: FacetName, winners: Mapping[str, Override], found: Facet, unknown: frozenset[str], faults: dict[str, str]
) -> tuple[Facet, frozenset[str]]:
    if not winners:
        return found, unknown
    values = dict(without(found.values, winners))
    spelt = {override: value for override in dict.fromkeys(winners.values()) if (value := _given(override, kind)[0])}
    if kind == FABRIC and spelt:
        spelt = _joined_paths(spelt, found, SwitchTree(values.values()), faults)
    still_unknown = set(unknown.difference(winners))
    for name, override in winners.items():
        source = _source_of(name, kind, winners)
        if source in winners:
            value = spelt.get(winners[source], ())
        else:
            value = found.values.get(source, ())
            still_unknown.update([name] if source in unknown else [])
        if not value and not override.exclude:
            if name not in still_unknown:
                noun = "path" if kind == FABRIC else "domain"
                faults[override.name] = (
                    f"{_given(override, kind)[1]} has no {noun} to share, so the discovered one is used"
                )
            value = found.values.get(name, ())
        if value:
            values[name] = value
    if kind == FABRIC:
        # A path that was found may pass a switch to which an override has since given another parent.
        tree = SwitchTree(spelt.values())
        grafted = {path: tree.graft(path) for path in sorted({values[name] for name in winners if name in values})}
        values |= {name: grafted[values[name]] for name in winners if name in values}
    return replace(found, values=values), frozenset(still_unknown)


def _source_of(name: str, kind: FacetName, winners: Mapping[str, Override]) -> str:
    """The node at the end of a chain of `leafOf` or `domainOf`. A loop ends at a node that has no value."""
    passed = set()
    while name in winners and name not in passed and (other := _given(winners[name], kind)[1]):
        passed.add(name)
        name = other
    return name


def _joined_paths(
    spelt: Mapping[Override, SwitchPath], found: Facet, others: SwitchTree, faults: dict[str, str]
) -> dict[Override, SwitchPath]:
    """A switch that other nodes are under keeps its parent, since no scheduler can use one with two."""
    ids, discovered = _ids_by_name(found), SwitchTree(found.values.values())
    paths = {}
    # Longest first, so that a path which ends early goes on as a longer one through its last switch does.
    for override, names in sorted(spelt.items(), key=lambda item: -len(item[1])):
        written = tuple(dict.fromkeys(ids.get(name, name) for name in names))
        above = discovered.to_root(written[-1:])[1:]
        paths[override] = path = others.graft(written if set(above) & set(written) else written + above)
        if path[: len(written)] != written:
            faults[override.name] = f"other nodes share its switches under other parents, so its path is {some(path)}"
    return paths


def _ids_by_name(found: Facet) -> dict[str, str]:
    """An operator may call a switch by any name that `topocast show` prints for it, if that is unambiguous."""
    switches = found.switches()
    names = {(name, switch) for switch, name in found.switch_names.items() if switch in switches}
    for group in switches:
        for member in found.groups.get(group, (group,)):
            names |= {(member, group), (found.descriptions.get(member) or member, group)}
    uses = Counter(name for name, _ in names)
    return {name: switch for name, switch in names if uses[name] == 1 and name not in switches}


def _notes(
    overrides: Sequence[Override],
    found: Corrected,
    corrected: Corrected,
    listed: Collection[str],
    faults: Mapping[str, str],
) -> Iterator[Problem]:
    for override in overrides:
        names = tuple(sorted(name for name in override.nodes if name in listed))
        kinds = [kind for kind in FACETS if any(_given(override, kind))]
        is_agreed = bool(kinds) and all(
            name not in found.unknown[kind]
            and found.facets[kind].values.get(name) == corrected.facets[kind].values.get(name)
            for kind in kinds
            for name in names
        )
        if not names:
            message = "it matches no node of the cluster; check its nodes or nodeSelector, or remove it"
        elif override.name in faults:
            message = faults[override.name]
        elif is_agreed:
            message = f"discovery now agrees with it about {some(names)}, so it can be removed"
        else:
            continue
        yield Problem("unused-override", one_line(f"{override.name}: {message}"), names, severity="note")
