"""Where nodes are on several subnets, tells the planes of one fabric from a second fabric, such as one for storage."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import combinations, zip_longest
from typing import NamedTuple

from pipeline.model.host_names import family_of as name_family
from stages.normalize.tiers.graph import CabledAlike, connected, inverted, recabled, usual
from stages.normalize.tiers.levels import Neighbours, leaf_tier
from stages.normalize.tiers.rails import Surroundings

# How much of two subnets' grouping must be the same. One of four nodes can be in the wrong leaf of a plane.
_PLANES_AGREE = 0.7
# A compute fabric has a manager or two beside its nodes; a storage fabric has its servers.
_MANAGERS = 2
_SUBNETS_PER_NODE = 16


def without_second_fabrics(
    alike: CabledAlike, around: Surroundings, neighbours: Neighbours, with_gpus: Collection[str]
) -> tuple[CabledAlike, set[str]]:
    """Drop the links to a second fabric of each node that is on a first one. Also returns such fabrics' subnets."""
    if _is_one_fabric(alike, around, with_gpus):
        return alike, set()
    by_subnet = _split(alike, around.subnet)
    homes = {subnet: leaf_tier(part, around).group_of for subnet, part in by_subnet.items()}
    family = _families(alike, by_subnet, homes, around, neighbours, with_gpus)
    family_of = {switch: family[around.subnet[switch]] for links in alike for switch in links}
    by_family = _split(alike, family_of)
    sizes = {name: sum(map(len, part.values())) for name, part in by_family.items()}

    def standing(name: str, subnets: Sequence[str]) -> tuple[object, ...]:
        groups = max(len(set(homes[subnet].values())) for subnet in subnets)
        outsiders = max(around.outsiders.get(subnet, 0) for subnet in subnets)
        servers = max(outsiders - _MANAGERS, 0)
        by_size = -_usual_links(by_family[name]), groups == 1, servers, -groups, outsiders, sizes[name], name
        return *_by_gpus(by_family[name], with_gpus), *by_size

    rank = {name: standing(name, subnets) for name, subnets in inverted(family).items()}
    superiors: dict[str, set[str]] = {}
    for pair in _overlapping(alike, family_of, sizes):
        first, second = sorted(pair, key=rank.__getitem__)
        superiors.setdefault(second, set()).add(first)

    def remaining(links: tuple[str, ...]) -> tuple[str, ...]:
        present = {family_of[switch] for switch in links}
        return tuple(switch for switch in links if present.isdisjoint(superiors.get(family_of[switch], ())))

    return recabled(alike, remaining), {subnet for subnet, name in family.items() if name in superiors}


def _is_one_fabric(alike: CabledAlike, around: Surroundings, with_gpus: Collection[str]) -> bool:
    """Where no switch has two kinds of cabling, all subnets group the nodes alike. They may differ in other ways."""
    unanimous = sum(len(set(links)) for links in alike) == len(set().union(*alike))
    are_planes = unanimous and not _without_gpus(alike, with_gpus)
    shares = (Counter(map(around.subnet.__getitem__, links)).values() for links in alike)
    return all(len(own) == 1 or (are_planes and _are_alike(min(own), max(own))) for own in shares)


def _without_gpus(alike: CabledAlike, with_gpus: Collection[str]) -> int:
    return sum(name not in with_gpus for nodes in alike.values() for name in nodes) if with_gpus else 0


def _by_gpus(alike: CabledAlike, with_gpus: Collection[str]) -> tuple[int, int]:
    """Least for the fabric with most links to each GPU node. In a tie, CPU nodes are the mark of one for storage."""
    of_gpus = {links: own for links, nodes in alike.items() if (own := [n for n in nodes if n in with_gpus])}
    return (-_usual_links(of_gpus), _without_gpus(alike, with_gpus)) if of_gpus else (0, 0)


def stranded(
    alike: CabledAlike, second: Collection[str], around: Surroundings, with_gpus: Collection[str]
) -> frozenset[str]:
    """The compute nodes that are left with only a second fabric. Where GPUs are not known, their names tell."""
    apart, others = list[str](), list[str]()
    for links, nodes in alike.items() if second else ():
        (apart if all(around.subnet[switch] in second for switch in links) else others).extend(nodes)
    families = set(map(name_family, others if apart and not with_gpus else ()))
    return frozenset(name for name in apart if name in with_gpus or name_family(name) in families)


def _overlapping(alike: CabledAlike, family_of: Mapping[str, str], sizes: Mapping[str, int]) -> list[tuple[str, str]]:
    """The pairs of fabrics in which most nodes of the smaller are on both."""
    shared: Counter[tuple[str, str]] = Counter()
    for links, nodes in alike.items():
        shared.update(dict.fromkeys(_pairs(map(family_of.__getitem__, links)), len(nodes)))
    return [pair for pair, nodes_on_both in shared.items() if nodes_on_both * 2 > min(sizes[name] for name in pair)]


def _families(
    alike: CabledAlike,
    by_subnet: Mapping[str, CabledAlike],
    homes: Mapping[str, Mapping[str, str]],
    around: Surroundings,
    neighbours: Neighbours,
    with_gpus: Collection[str],
) -> dict[str, str]:
    """For each subnet, the first of those that are planes with it: built alike, and grouping the nodes alike."""
    tables, widths, alone = _tally(alike, homes, around)
    links_each = {subnet: _usual_links(part) for subnet, part in by_subnet.items()}
    has_cpus = {subnet: _without_gpus(part, with_gpus) > _MANAGERS for subnet, part in by_subnet.items()}
    is_joined = cache(lambda subnet: _is_joined_by_strays(subnet, by_subnet[subnet], around, neighbours))
    planes: dict[str, set[str]] = {subnet: set() for subnet in by_subnet}
    for (one, other), table in tables.items():
        if (agreement := _agreement(table)) < _PLANES_AGREE:
            continue
        small = min(around.switches[one], around.switches[other])
        few, many = sorted(around.switches[subnet] / links_each[subnet] for subnet in (one, other))
        built_alike = few * 3 >= many * 2 and (
            links_each[one] == links_each[other] or is_joined(max(one, other, key=links_each.__getitem__))
        )
        used_alike = len({around.outsiders.get(subnet, 0) > _MANAGERS for subnet in (one, other)}) == 1
        is_as_wide = _are_alike(*(usual(widths[one, other, side].items()) for side in (one, other)))
        if (built_alike and used_alike and _differ_by_strays(table, (one, other), around, alone)) or (
            agreement == 1 and (built_alike or (small > 1 and is_as_wide and has_cpus[one] == has_cpus[other]))
        ):
            planes[one].add(other)
            planes[other].add(one)
    return connected(sorted(planes), planes.__getitem__)


class _Tally(NamedTuple):
    # By pair of subnets, how many nodes are in each pair of their groups.
    tables: dict[tuple[str, str], Counter[tuple[str, str]]]
    # How many links the nodes that are on both have to each.
    widths: dict[tuple[str, str, str], Counter[int]]
    # The nodes that are on no other subnet, as storage servers are where every host counts as a node.
    alone: Counter[str]


def _tally(alike: CabledAlike, homes: Mapping[str, Mapping[str, str]], around: Surroundings) -> _Tally:
    tables, widths, alone = tally = _Tally({}, {}, Counter())
    for links, nodes in alike.items():
        own = Counter(map(around.subnet.__getitem__, links))
        alone.update(dict.fromkeys(own, len(nodes) * (len(own) == 1)))
        for one, other in _pairs(own):
            for side in (one, other):
                widths.setdefault((one, other, side), Counter())[own[side]] += len(nodes)
            tables.setdefault((one, other), Counter())[homes[one][nodes[0]], homes[other][nodes[0]]] += len(nodes)
    return tally


def _are_alike(links: int, other_links: int) -> bool:
    """A plane may lack a leaf. With half as many links to each node, it is a fabric for something else."""
    return min(links, other_links) * 2 > max(links, other_links)


def _is_joined_by_strays(subnet: str, alike: CabledAlike, around: Surroundings, neighbours: Neighbours) -> bool:
    """Whether it is several planes with a stray uplink between them. A proper uplink is on a loop of four cables."""
    leaves = max(sorted(alike), key=len)
    if len(spines := neighbours[leaves[0]]) < 2:
        return False
    reached = [max(sorted(spines), key=lambda spine: len(neighbours[spine]))]
    known = set(reached)
    for switch in reached:
        for peer in neighbours[switch] - known:
            if any(len(neighbours[peer] & neighbours[other]) > 1 for other in neighbours[switch] - {peer}):
                known.add(peer)
                reached.append(peer)
    return not known.issuperset(leaves) and len(known) * 3 <= around.switches[subnet] * 2


def _differ_by_strays(
    table: Counter[tuple[str, str]], subnets: Sequence[str], around: Surroundings, alone: Counter[str]
) -> bool:
    """Stray cables leave the groups nearly as large as they were. Leaves that are filled otherwise change them all."""
    sides = Counter[str](), Counter[str]()
    for groups, nodes in table.items():
        for side, group in zip(sides, groups, strict=True):
            side[group] += nodes
    sizes = [sorted(side.values(), reverse=True) for side in sides]
    moved, total = sum(abs(one - other) for one, other in zip_longest(*sizes, fillvalue=0)) / 2, table.total()
    if moved <= total / 50:
        return True
    # Among a few racks, a node or two may be either. So may a whole bundle, where the subnets are built the same.
    builds = {(len(groups), around.switches[subnet]) for groups, subnet in zip(sizes, subnets, strict=True)}
    may_be_strays = moved <= 1 + total / 20 or (len(builds) == 1 and not _is_refilled(sizes))
    # Planes have the same hosts, each at one rate.
    has_same_hosts = len({alone[subnet] > _MANAGERS for subnet in subnets}) == 1
    if moved > 1 and not (may_be_strays and has_same_hosts):
        return False
    rates, others = map(around.read_rates, subnets)
    return sum(others.get(host, rate) != rate for host, rate in rates.items()) * 4 <= total


def _is_refilled(sizes: Sequence[list[int]]) -> bool:
    """Whether one side's leaves are wider, and were filled one after another. Strays swell only a leaf or two."""
    narrow, wide = sorted(sizes)
    return len(wide) > 2 and wide[0] == wide[-2] > narrow[0]


def _agreement(table: Counter[tuple[str, str]]) -> float:
    """The share of nodes whose group on either side tells their group on the other."""
    best: tuple[dict[str, int], dict[str, int]] = {}, {}
    for groups, nodes in table.items():
        for side, group in zip(best, groups, strict=True):
            side[group] = max(side.get(group, 0), nodes)
    return min(sum(side.values()) for side in best) / table.total()


def _split(alike: CabledAlike, part_of: Mapping[str, str]) -> dict[str, dict[tuple[str, ...], list[str]]]:
    parts: dict[str, dict[tuple[str, ...], list[str]]] = {}
    for links, nodes in alike.items():
        within: dict[str, list[str]] = {}
        for switch in links:
            within.setdefault(part_of[switch], []).append(switch)
        for part, switches in within.items():
            parts.setdefault(part, {}).setdefault(tuple(switches), []).extend(nodes)
    return parts


def _pairs(names: Iterable[str]) -> Iterable[tuple[str, str]]:
    return combinations(sorted(set(names))[:_SUBNETS_PER_NODE], 2)


def _usual_links(alike: CabledAlike) -> int:
    return usual((len(links), len(nodes)) for links, nodes in alike.items())
