"""The switches and the cables between them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from pipeline.model.cabling import Cabling

T = TypeVar("T")

# The nodes that have each set of links.
CabledAlike = Mapping[tuple[str, ...], Sequence[str]]


def neighbours_of(cabling: Cabling) -> dict[str, set[str]]:
    """Every switch with those it is cabled to, in both directions and without itself."""
    neighbours: dict[str, set[str]] = {
        switch: set() for switch in (*cabling.hosts, *filter(None, cabling.pins.values()))
    }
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


def unused_id(wanted: str, taken: Collection[str]) -> str:
    while wanted in taken:
        wanted += "_"
    return wanted


def recabled(alike: CabledAlike, change: Callable[[tuple[str, ...]], tuple[str, ...]]) -> CabledAlike:
    changed: dict[tuple[str, ...], list[str]] = {}
    for links, nodes in alike.items():
        changed.setdefault(change(links), []).extend(nodes)
    return changed


def usual(values: Iterable[tuple[int, int]]) -> int:
    """The upper quartile of values that come with their frequency: faults take links away, and seldom add one."""
    ordered = sorted(values)
    below = sum(times for _, times in ordered) * 3 // 4
    for value, times in ordered:
        if (below := below - times) < 0:
            return value
    return 0
