"""Sorts the nodes of each unit, which is a tier-0 group, into kinds that should be cabled alike."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.host_names import family_of, lettered
from stages.normalize.cabling.likeness import A_KIND, commonest, is_service_name, middle
from stages.normalize.tiers.graph import inverted, usual


class Unit(Struct, frozen=True):
    id: str
    leaves: tuple[str, ...]
    # The nodes that it is built for come first. It is empty if it has only service hosts.
    kinds: Sequence[Sequence[str]]
    service_hosts: Sequence[str]
    # Of the first kind: the family of their names, and the cables that each has to the unit's leaves.
    family: str
    rails: int
    # What the units that should be built alike have in common: the family, unless racks are named by letter.
    series: str = ""


def units_of(fabric: CabledFabric) -> list[Unit]:
    tier, pins = fabric.tiers[0], fabric.cabling.pins
    members = inverted({node: unit for node, unit in tier.group_of.items() if not pins.get(node)})
    units = [_unit(fabric, unit, tier.switches[unit], nodes) for unit, nodes in sorted(members.items())]
    racks = lettered({family_of(kind[0]) for unit in units for kind in unit.kinds})
    uses = Counter(unit.family for unit in units)
    # Letters may also stand for kinds of machine, which have several units each, or other adapters.
    return [
        replace(unit, series=f"{racks[unit.family]} {_hardware(fabric, unit)}")
        if unit.family in racks and uses[unit.family] == 1
        else replace(unit, series=unit.family)
        for unit in units
    ]


def _hardware(fabric: CabledFabric, unit: Unit) -> tuple[str, str] | None:
    cables = (cable for leaf in unit.leaves for cable in fabric.host_cables.get(leaf, ()))
    return commonest((cable.rate, fabric.adapter_model(cable)) for cable in cables)


def _unit(fabric: CabledFabric, unit: str, leaves: tuple[str, ...], nodes: Sequence[str]) -> Unit:
    links = Counter(map(fabric.node_of.get, chain.from_iterable(fabric.cabling.hosts.get(leaf, ()) for leaf in leaves)))
    families = inverted({node: family_of(node) for node in nodes})
    compute = {family: names for family, names in families.items() if not is_service_name(family)}
    if not compute:
        return Unit(unit, leaves, [], nodes, "", 0)
    main = max(compute, key=lambda family: sum(map(links.__getitem__, compute[family])))
    rails = usual(Counter(links[node] for node in compute[main]).items())
    kinds, service = [list(compute[main])], list[str]()
    for family, names in families.items():
        if family == main:
            continue
        if len(names) >= A_KIND and family in compute:
            kinds.append(names)
            continue
        for name in names:
            # An oddly named node with most of the usual links is one of the usual nodes.
            (kinds[0] if family in compute and rails / 2 < links[name] <= rails else service).append(name)
    return Unit(unit, leaves, kinds, service, main, rails)


def service_leaves(fabric: CabledFabric, units: Sequence[Unit]) -> set[str]:
    """The leaves that serve storage or management, and so need not be built like the others."""
    leaves = {switch for switch, level in fabric.levels.items() if not level}
    if not (compute := [unit for unit in units if unit.kinds]):
        return leaves
    sizes: Counter[str] = Counter()
    for unit in units:
        sizes[unit.family] += len(unit.kinds[0]) if unit.kinds else 0
    main = sizes.most_common(1)[0][0]
    usual_cables = middle(len(unit.kinds[0]) * unit.rails for unit in compute if unit.family == main)
    series = {unit.series for unit in compute if unit.family == main}
    for unit in compute:
        if unit.series in series or _cables_of_family(unit) * 2 > usual_cables or sizes[main] == 1:
            leaves.difference_update(unit.leaves)
    return {leaf for leaf in leaves if not _is_for_storage_of(main, leaf, fabric)}


def _is_for_storage_of(family: str, leaf: str, fabric: CabledFabric) -> bool:
    """The leaves of a storage fabric hold compute nodes too, and are compared among themselves."""
    if not (cables := fabric.host_cables.get(leaf)) or fabric.subnet[leaf] not in fabric.second:
        return False
    return sum(family_of(cable.host) == family for cable in cables) * 2 > len(cables)


def _cables_of_family(unit: Unit) -> int:
    return sum(family_of(node) == unit.family for node in unit.kinds[0]) * unit.rails
