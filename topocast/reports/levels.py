"""A topology's groups of nodes, level by level: `domain`, then `tier-0` for the leaves, `tier-1` and so on."""

from collections.abc import Collection, Iterable, Mapping

from pipeline.model.host_names import match_names
from pipeline.model.topology import Place, Topology
from pipeline.text import one_line

DOMAIN, LEAF, PARTITION = "domain", "tier-0", "partition"

# By level, then by a domain's name or a switch's ID, the nodes in that group.
Levels = dict[str, dict[str, list[str]]]


def tier(number: int) -> str:
    return f"tier-{number}"


def group_by_level(places: Mapping[Place, Collection[str]]) -> Levels:
    """Holds only the levels that some node has, narrowest first."""
    domains: dict[str, list[str]] = {}
    tiers: list[dict[str, list[str]]] = [{} for _ in range(max((len(place.path) for place in places), default=0))]
    for place, names in places.items():
        if place.domain:
            domains.setdefault(place.domain, []).extend(names)
        for groups, switch in zip(tiers, place.path, strict=False):
            groups.setdefault(switch, []).extend(names)
    return ({DOMAIN: domains} if domains else {}) | {tier(number): groups for number, groups in enumerate(tiers)}


def places_of(topology: Topology, names: Iterable[str]) -> dict[Place, list[str]]:
    places: dict[Place, list[str]] = {}
    for name in names:
        if node := topology.nodes.get(name):
            places.setdefault(node.place, []).append(name)
    return places


def level_noun(level: str) -> str:
    return {DOMAIN: "domain", LEAF: "leaf", PARTITION: PARTITION}.get(level, f"{level} switch")


def group_name(topology: Topology, level: str, group: str) -> str:
    return one_line(group if level in (DOMAIN, PARTITION) else topology.switch_names.get(group, group))


def renames(topology: Topology, hosts: Mapping[str, str]) -> dict[str, str]:
    """The scheduler's name for each node that the topology calls otherwise, by the topology's name.

    `hosts` has each of the scheduler's names with its host name, if that is known.
    """
    strangers = {name: host for name, host in hosts.items() if name not in topology.nodes}
    if not strangers:
        return {}
    spellings = {host: name for name, host in strangers.items() if host} | {name: name for name in strangers}
    matches = match_names(spellings, [name for name in topology.nodes if name not in hosts])
    return {node: spellings[spelling] for spelling, node in matches.nodes.items()}
