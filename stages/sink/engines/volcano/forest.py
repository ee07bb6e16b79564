"""From places to a forest of HyperNodes: one parent each, and every parent on a higher tier. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct

from pipeline.clients.kubernetes.names import name_for
from pipeline.model.topology import Place
from stages.sink.kubernetes.values import (
    DOMAIN_KIND,
    SUB_DOMAIN_KIND,
    TIER_KIND,
    Groups,
    heights,
)

# A type, `Node` or `HyperNode`, and a name.
Member = tuple[str, str]


class Unit(Struct, frozen=True, order=True, cache_hash=True):
    """A switch or domain. `rank` is a switch's height; a domain's lies between those of the switches around it."""

    rank: float
    kind: str
    value: str


class HyperNode(Struct, frozen=True):
    tier: int
    unit: Unit
    members: set[Member]


class Forest(Struct, frozen=True):
    hypernodes: Mapping[str, HyperNode]
    # For each kind of domain that has a tier, how many tiers of switches lie below it.
    positions: dict[str, int]
    # The domains that nest nowhere, or elsewhere than the rest.
    crossing: Sequence[str]

    def above(self, node: str) -> list[str]:
        """The HyperNodes that hold a node, closest first."""
        parents = {member: name for name, hypernode in self.hypernodes.items() for member in hypernode.members}
        chain, parent = [], parents.get(("Node", node))
        while parent:
            chain.append(parent)
            parent = parents.get(("HyperNode", parent))
        return chain


# Each place's units, closest first.
_Chains = dict[Place, tuple[Unit, ...]]


def build_forest(groups: Groups, former_positions: Mapping[str, int]) -> Forest:
    places = [place for place, names in groups.items() if names]
    height = heights(place.path for place in places)
    depth = max(height.values(), default=-1) + 1
    # A node whose switches are unknown would pull its whole domain out of the tree.
    cabled = {place.domain for place in places if place.path}
    chains = {
        place: tuple(Unit(height[switch], f"{TIER_KIND}{height[switch]}", switch) for switch in place.path)
        for place in places
        if place.path or place.domain not in cabled
    }
    ranks, highest = [float(tier) for tier in range(depth)], depth
    positions: dict[str, int] = {}
    crossing: list[str] = []
    for kind, below_switch in ((DOMAIN_KIND, 0.25), (SUB_DOMAIN_KIND, 0.5)):
        domains = _domains(chains, kind)
        nesting = [_nesting(chains, domains, position - below_switch) for position in range(highest + 1)]
        position = _position(nesting, former_positions.get(kind)) if domains else None
        crossing += sorted(domains.keys() - (set() if position is None else nesting[position]))
        if position is not None:
            highest = positions[kind] = position
            ranks.append(rank := position - below_switch)
            for value in nesting[position]:
                for place in domains[value]:
                    chains[place] = tuple(sorted((*chains[place], Unit(rank, kind, value))))
    return Forest(_hypernodes(groups, chains, sorted(ranks)), positions, crossing)


def _domains(places: Iterable[Place], kind: str) -> dict[str, list[Place]]:
    domains: dict[str, list[Place]] = {}
    for place in places:
        # A sub-domain's name need only be unique within its domain.
        value = place.domain if kind == DOMAIN_KIND else place.sub_domain and f"{place.domain}/{place.sub_domain}"
        if value:
            domains.setdefault(value, []).append(place)
    return domains


def _nesting(chains: _Chains, domains: Mapping[str, Sequence[Place]], rank: float) -> set[str]:
    """The domains that, at this rank, lie within one parent and hold the whole of each unit below them."""
    places_under: dict[Unit, int] = {}
    for chain in chains.values():
        for unit in chain:
            places_under[unit] = places_under.get(unit, 0) + 1

    def nests(places: Sequence[Place]) -> bool:
        parents = {next((unit for unit in chains[place] if unit.rank > rank), None) for place in places}
        below = [unit for place in places for unit in chains[place] if unit.rank < rank]
        return len(parents) == 1 and len(below) == sum(places_under[unit] for unit in set(below))

    return {value for value, places in domains.items() if nests(places)}


def _position(nesting: Sequence[set[str]], former: int | None) -> int | None:
    """Jobs may name a tier by its number, so the domains keep theirs unless none nests there and some do elsewhere."""
    best = max(range(len(nesting)), key=lambda position: len(nesting[position]))
    if former is not None and 0 <= former < len(nesting) and (nesting[former] or not nesting[best]):
        return former
    return best if nesting[best] else None


def _hypernodes(groups: Groups, chains: _Chains, ranks: Sequence[float]) -> dict[str, HyperNode]:
    names = {unit: _name(unit) for unit in {unit for chain in chains.values() for unit in chain}}
    hypernodes = {name: HyperNode(ranks.index(unit.rank) + 1, unit, set()) for unit, name in names.items()}
    for chain in chains.values():
        for child, parent in pairwise(chain):
            hypernodes[names[parent]].members.add(("HyperNode", names[child]))
    for place, nodes in groups.items():
        if chain := chains.get(place, ()):
            hypernodes[names[chain[0]]].members.update(_node_members(nodes))
    return dict(sorted(hypernodes.items()))


@lru_cache(maxsize=1 << 15)
def _node_members(nodes: tuple[str, ...]) -> frozenset[Member]:
    return frozenset(("Node", node) for node in nodes)


@lru_cache(maxsize=1 << 15)
def _name(unit: Unit) -> str:
    # A switch's name leaves its tier out, so that it lasts when the fabric gets deeper.
    noun = {DOMAIN_KIND: "domain", SUB_DOMAIN_KIND: "sub-domain"}.get(unit.kind, "switch")
    return name_for(f"topocast-{noun}", unit.value)
