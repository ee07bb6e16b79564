"""Fits accelerator domains between the tiers of switches, leaving out the few nodes that would break that. Pure.

Volcano admits a job to any HyperNode up to the tier that it names. So if a domain lost its HyperNode for one miscabled
node, a job that needs one domain could span several. For the same reason, nothing at or below the tier of the domains
may hold two nodes that do not share one.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from pipeline.model.topology import MAX_TIERS, Place
from stages.sink.kubernetes.values import DOMAIN_KIND, SUB_DOMAIN_KIND, Groups

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

# How far below the next tier of switches each kind of domain ranks.
_BELOW_SWITCH = {DOMAIN_KIND: 0.25, SUB_DOMAIN_KIND: 0.5}
# The rank of domains that have no switch below them.
LOWEST_DOMAINS = -_BELOW_SWITCH[DOMAIN_KIND]
# Ends the kind of a switch that would lie below the domains, and is in none.
RAISED = "-without-domain"


class Unit(Struct, frozen=True, order=True, cache_hash=True):
    """A switch or domain. `rank` is a switch's height; a domain's lies between those of the switches around it."""

    rank: float
    kind: str
    value: str


# Each place's units, closest first.
Chains = dict[Place, tuple[Unit, ...]]


class Nested(Struct):
    chains: Chains
    positions: dict[str, int] = {}
    ranks: list[float] = []
    strays: set[Place] = set()
    # Whether the number of nodes in a place had a say.
    is_by_majority: bool = False


class _Fit(Struct, frozen=True):
    """What it costs to put the domains at one rank."""

    # The places that lie under another domain's switch, and must leave it.
    intruders: set[Place]
    # The places that lie apart from most of their domain, and stay out of it.
    outliers: set[Place]
    # The domains that either kind concerns, and how many nodes the two have.
    harmed: set[str]
    nodes: int


def add_domains(chains: Chains, groups: Groups, depth: int, former_positions: Mapping[str, int]) -> Nested:
    nested, highest = Nested(dict(chains)), depth
    for kind, below_switch in _BELOW_SWITCH.items():
        # A node that is out of its domain is out of its sub-domain too.
        domains = {place: value for place in chains if place not in nested.strays and (value := _value(place, kind))}
        if not domains:
            continue
        fits = [_fit(nested.chains, groups, domains, position - below_switch) for position in range(highest + 1)]
        position = _position(fits, groups, domains, former_positions.get(kind))
        highest = nested.positions[kind] = position
        nested.ranks.append(rank := position - below_switch)
        fit = fits[position]
        nested.strays |= fit.intruders | fit.outliers
        nested.is_by_majority |= bool(fit.harmed)
        for place in fit.intruders:
            nested.chains[place] = tuple(unit for unit in nested.chains[place] if unit.rank > rank)
        for place, value in domains.items():
            if place not in nested.strays:
                nested.chains[place] = tuple(sorted((*nested.chains[place], Unit(rank, kind, value))))
    if nested.positions.get(DOMAIN_KIND):
        _raise_outsiders(nested, nested.ranks[0])
    return nested


def _raise_outsiders(nested: Nested, rank: float) -> None:
    """Where domains span leaves, a leaf of other nodes would pass for a part of one. It goes just above them."""
    held: dict[Unit, set[str | None]] = {}
    for place, chain in nested.chains.items():
        for unit in chain:
            held.setdefault(unit, set()).add(place.domain)
    raised = {
        unit: Unit(rank + (unit.rank + 1) / (8 * MAX_TIERS), unit.kind + RAISED, unit.value)
        for unit, domains in held.items()
        if unit.rank < rank and (len(domains) > 1 or None in domains)
    }
    nested.ranks += {unit.rank for unit in raised.values()}
    nested.chains = {place: tuple(raised.get(unit, unit) for unit in chain) for place, chain in nested.chains.items()}


def _value(place: Place, kind: str) -> str | None:
    # A sub-domain's name need only be unique within its domain.
    return place.domain if kind == DOMAIN_KIND else place.sub_domain and f"{place.domain}/{place.sub_domain}"


def _fit(chains: Chains, groups: Groups, domains: Mapping[Place, str], rank: float) -> _Fit:
    """At its rank, a domain must hold the whole of each unit below it, and lie within one parent."""
    below: dict[Place, Unit] = {}
    parents: dict[Place, Unit | None] = {}
    for place, chain in chains.items():
        lower = sum(unit.rank < rank for unit in chain)
        parents[place] = chain[lower] if lower < len(chain) else None
        if lower:
            below[place] = chain[lower - 1]
    owners = _majorities((unit, domains.get(place), len(groups[place])) for place, unit in below.items())
    foreign = {place: owners[unit] for place, unit in below.items() if owners[unit] != domains.get(place)}
    staying = {place: value for place, value in domains.items() if place not in foreign}
    homes = _majorities((value, parents[place], len(groups[place])) for place, value in staying.items())
    intruders = {place for place, owner in foreign.items() if owner}
    outliers = {place for place, value in staying.items() if parents[place] != homes[value]} | (
        foreign.keys() - intruders
    )
    strays = intruders | outliers
    harmed = set(filter(None, [*foreign.values(), *map(domains.get, strays)]))
    return _Fit(intruders, outliers, harmed, sum(len(groups[place]) for place in strays))


def _majorities(votes: Iterable[tuple[K, V, int]]) -> dict[K, V]:
    """For each key, the choice that has the most nodes. Any choice wins a tie with `None`."""
    counts: Counter[tuple[K, V]] = Counter()
    for key, choice, nodes in votes:
        counts[key, choice] += nodes
    if len(unanimous := dict(counts.keys())) == len(counts):
        return unanimous
    return dict(sorted(counts, key=lambda vote: (counts[vote], vote[1] is not None, str(vote[1]))))


def _position(fits: list[_Fit], groups: Groups, domains: Mapping[Place, str], former: int | None) -> int:
    """Jobs may name a tier by its number, so the domains keep theirs unless none nests there and some do elsewhere."""
    total = len(set(domains.values()))
    best = min(range(len(fits)), key=lambda position: (len(fits[position].harmed), fits[position].nodes))
    some_nest = len(fits[best].harmed) < total
    if former is not None and 0 <= former < len(fits) and (len(fits[former].harmed) < total or not some_nest):
        return former
    # Below the leaves, domains can always be had in pieces. With no tier at all, Volcano would ignore what jobs ask.
    return best if some_nest or 2 * fits[best].nodes < sum(len(groups[place]) for place in domains) else 0
