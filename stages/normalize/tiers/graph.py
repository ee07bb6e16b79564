"""The switches and the cables between them."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from pipeline.cabling import Cabling

T = TypeVar("T")


def neighbours_of(cabling: Cabling) -> dict[str, set[str]]:
    """Every switch with those it is cabled to, in both directions and without itself."""
    neighbours: dict[str, set[str]] = {switch: set() for switch in cabling.hosts}
    neighbours.update({switch: set(peers) for switch, peers in cabling.peers.items()})
    for switch, peers in cabling.peers.items():
        for peer in peers:
            try:
                neighbours[peer].add(switch)
            except KeyError:
                neighbours[peer] = {switch}
        neighbours[switch].discard(switch)
    return neighbours


def connected(items: Iterable[T], adjacent: Callable[[T], Iterable[T]]) -> dict[T, T]:
    """For each item, the first of `items` that it is connected to. `adjacent` must be symmetric."""
    first_of: dict[T, T] = {}
    for first in items:
        if first not in first_of:
            reached = {first}
            frontier = {first}
            while frontier:
                frontier = set().union(*map(adjacent, frontier)) - reached
                reached |= frontier
            first_of.update(dict.fromkeys(reached, first))
    return first_of


def sharing(keys_of: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """For each item, the first item that it is tied to by a chain of shared keys."""
    holders: dict[str, str] = {}
    ties: dict[str, set[str]] = {item: set() for item in keys_of}
    for item, keys in keys_of.items():
        for key in keys:
            holder = holders.setdefault(key, item)
            ties[holder].add(item)
            ties[item].add(holder)
    return connected(sorted(ties), ties.__getitem__)


def inverted(value_of: Mapping[str, T]) -> dict[T, list[str]]:
    """The keys that have each value, sorted."""
    keys: dict[T, list[str]] = {}
    for key in sorted(value_of):
        keys.setdefault(value_of[key], []).append(key)
    return keys


def spines_with_nodes(load: Mapping[str, int], neighbours: Mapping[str, set[str]]) -> set[str]:
    """The switches that carry a few nodes but mainly join fuller ones. `load` counts each switch's node cables."""
    fuller: dict[str, list[str]] = {}
    for switch, cables in load.items():
        if loaded := neighbours[switch] & load.keys():
            leaves = [peer for peer in loaded if load[peer] > cables]
            if len(leaves) * 2 > len(loaded) and cables <= len(leaves):
                fuller[switch] = leaves
    spines: set[str] = set()
    for switch in sorted(fuller, key=lambda switch: (-len(fuller[switch]), switch)):
        if sum(leaf not in spines for leaf in fuller[switch]) > 1:
            spines.add(switch)
    return spines
