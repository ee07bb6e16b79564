"""Climbs from the leaves to the roots, one tier of groups at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pipeline.model.cabled_fabric import Tier
from pipeline.model.facet import SwitchPath
from pipeline.model.topology import MAX_TIERS
from stages.normalize.tiers.election import Cohort, elect
from stages.normalize.tiers.graph import CabledAlike, inverted, sharing
from stages.normalize.tiers.rails import Surroundings, find_candidates

Neighbours = Mapping[str, set[str]]


def leaf_tier(cabled_alike: CabledAlike, around: Surroundings) -> Tier:
    wirings: dict[str, list[tuple[str, ...]]] = {}
    for links in sorted(cabled_alike):
        for switch in set(links):
            wirings.setdefault(switch, []).append(links)
    served: dict[str, frozenset[str]] = {}
    for alike, switches in inverted({switch: tuple(found) for switch, found in wirings.items()}).items():
        served.update(dict.fromkeys(switches, frozenset[str]().union(*map(cabled_alike.__getitem__, alike))))
    candidates = find_candidates(served, around, of_nodes=True)
    index_of = {switch: index for index, candidate in enumerate(candidates) for switch in candidate.switches}
    cohorts = [Cohort(nodes, Counter(map(index_of.__getitem__, links))) for links, nodes in cabled_alike.items()]
    return elect(candidates, cohorts, around)


def upper_tiers(leaves: Tier, free: set[str], neighbours: Neighbours, around: Surroundings) -> list[Tier]:
    """The tiers above `leaves`, made of the switches in `free`, which are used up."""
    tiers = [leaves]
    # One tier is kept back for a root that no switch stands for.
    while len(tiers[-1].switches) > 1 and len(tiers) < MAX_TIERS - 1:
        below = tiers[-1]
        served, spare = _parents(below, free, neighbours, first=len(tiers) == 1)
        if not served:
            break
        candidates = find_candidates(served, around, of_nodes=False)
        index_of = {switch: index for index, candidate in enumerate(candidates) for switch in candidate.switches}
        cohorts = [
            Cohort([group], _ballot(switches, index_of, neighbours)) for group, switches in below.switches.items()
        ]
        tier = _join_tops(elect(candidates, cohorts, around), served, free, neighbours, around)
        _adopt_orphans(below, tier, neighbours)
        for group, spines in inverted({spine: tier.group_of[child] for spine, child in spare.items()}).items():
            tier.switches[group] = tuple(sorted((*tier.switches[group], *spines)))
        tiers.append(tier)
    return tiers[1:]


def _parents(
    below: Tier, free: set[str], neighbours: Neighbours, *, first: bool
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Take the next level out of `free`, and say which groups each of its switches serves.

    Spines that have lost all leaves but one come apart, each with that leaf, as they have no say in the grouping.
    """
    served: dict[str, list[str]] = {}
    for group, switches in below.switches.items():
        for parent in set().union(*map(neighbours.__getitem__, switches)) & free:
            served.setdefault(parent, []).append(group)
    # A switch that leads back to one group and nowhere else is a leaf with no nodes, or the spine of a lone leaf.
    dead_ends = {
        parent for parent, groups in served.items() if len(groups) == 1 and free.isdisjoint(neighbours[parent])
    }
    free.difference_update(served)
    leading_on = {parent: groups for parent, groups in served.items() if parent not in dead_ends}
    if not first or not dead_ends:
        return leading_on, {}
    provided_for = set[str]().union(*leading_on.values())
    spare = {parent: served[parent][0] for parent in dead_ends if served[parent][0] in provided_for}
    return leading_on | {parent: served[parent] for parent in dead_ends if parent not in spare}, spare


def _ballot(switches: Sequence[str], index_of: Mapping[str, int], neighbours: Neighbours) -> Counter[int]:
    """Each switch of a group has one vote, so a storage leaf with many spines cannot outvote the rails."""
    ballot: Counter[int] = Counter()
    for switch in switches:
        reached = [index for index in map(index_of.get, neighbours[switch]) if index is not None]
        for index in set(reached):
            ballot[index] += 100 * reached.count(index) // len(reached)
    return ballot


def _join_tops(
    tier: Tier, served: Mapping[str, Sequence[str]], free: set[str], neighbours: Neighbours, around: Surroundings
) -> Tier:
    """Spines with nothing above them are one group as soon as they share a leaf, however thinly they are meshed."""
    tops = {
        group: {f"{around.subnet[switch]} {child}" for switch in switches for child in served[switch]}
        for group, switches in tier.switches.items()
        if all(free.isdisjoint(neighbours[switch]) for switch in switches)
    }
    if len(tops) < 2:
        return tier
    first_of = {group: group for group in tier.switches} | sharing(tops)
    return Tier(
        {
            first: tuple(sorted(switch for group in groups for switch in tier.switches[group]))
            for first, groups in inverted(first_of).items()
        },
        {child: first_of[group] for child, group in tier.group_of.items()},
    )


def _adopt_orphans(below: Tier, tier: Tier, neighbours: Neighbours) -> None:
    """A group that reaches the next tier only through another group goes under that group's parent."""
    if len(tier.group_of) == len(below.switches):
        return
    owner = {switch: group for group, switches in below.switches.items() for switch in switches}
    adopted = tier.group_of
    while adopted:
        offers: dict[str, Counter[str]] = {}
        for group, parent in adopted.items():
            for switch in below.switches[group]:
                for peer in neighbours[switch] & owner.keys():
                    if owner[peer] not in tier.group_of:
                        offers.setdefault(owner[peer], Counter())[parent] += 1
        adopted = {orphan: min((-n, parent) for parent, n in votes.items())[1] for orphan, votes in offers.items()}
        tier.group_of.update(adopted)


def leaf_paths(leaves: Tier, above: Sequence[Tier]) -> dict[str, SwitchPath]:
    """Each leaf group's path, as far as the last tier that joins two groups."""
    paths: dict[str, SwitchPath] = {}
    for leaf in leaves.switches:
        path = [leaf]
        for tier in above:
            if path[-1] not in tier.group_of:
                break
            path.append(tier.group_of[path[-1]])
        paths[leaf] = tuple(path)
    children = Counter(parent for tier in above for parent in tier.group_of.values())
    depths = {
        leaf: max((depth for depth, group in enumerate(path, 1) if children[group] > 1), default=1)
        for leaf, path in paths.items()
    }
    # Beside a fabric that has spines, a lone leaf keeps its own, so that their tiers line up.
    least = min(max(depths.values(), default=1), 2)
    return {leaf: path[: max(depths[leaf], least)] for leaf, path in paths.items()}


def rootless(paths: Mapping[str, SwitchPath], leaves: Tier, around: Surroundings) -> list[list[str]]:
    """The sets of roots that are cabled together with no switch above them, as leaves joined directly are."""
    subnets: dict[str, Counter[str]] = {}
    for leaf, path in paths.items():
        subnets.setdefault(path[-1], Counter()).update(around.subnet[switch] for switch in leaves.switches[leaf])
    main = {}
    for root, counts in subnets.items():
        most = max(counts.values())
        main[root] = [subnet for subnet, count in counts.items() if count == most]
    return [roots for roots in inverted(sharing(main)).values() if len(roots) > 1]
