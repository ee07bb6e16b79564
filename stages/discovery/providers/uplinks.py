"""Records from an API that lists switches, each with its uplink and its hosts."""

from collections.abc import Iterable

from pipeline.model.facet import SwitchPath
from pipeline.model.topology import MAX_TIERS
from stages.discovery.providers.records import Record


def records_under(uplinks: Iterable[tuple[str, str]], hosts: Iterable[tuple[str, str, str | None]]) -> list[Record]:
    """`uplinks` pairs a switch with one above it. `hosts` gives instance, switch and domain.

    Of several switches above one device the lowest name counts, so that the order of the pages does not matter.
    """
    parents = dict(sorted(((switch, parent) for switch, parent in uplinks if parent), reverse=True))
    hosts = sorted(hosts, key=lambda host: host[1])
    paths = {leaf: _upward(leaf, parents) for leaf in {leaf for _, leaf, _ in hosts}}
    return [Record(instance, paths[leaf], domain) for instance, leaf, domain in hosts]


def _upward(leaf: str, parents: dict[str, str]) -> SwitchPath:
    """A loop is cut off past the greatest depth, and is then refused like any path that passes a switch twice."""
    path = [leaf]
    while path[-1] in parents and len(path) <= MAX_TIERS + 2:
        path.append(parents[path[-1]])
    return tuple(path)
