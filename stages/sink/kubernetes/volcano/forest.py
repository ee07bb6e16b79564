"""From places to a forest of HyperNodes: one parent each, and every parent on a higher tier. Pure."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.kubernetes.names import name_for
from pipeline.mappings import differing
from pipeline.model.topology import Place
from stages.sink.kubernetes.values import DOMAIN_KIND, SUB_DOMAIN_KIND, TIER_KIND, Groups, heights
from stages.sink.kubernetes.volcano.nesting import LOWEST_DOMAINS, Chains, Unit, add_domains

# A type, `Node` or `HyperNode`, and a name.
Member = tuple[str, str]
# By kind, how the name starts. A switch's leaves its tier out, so that it lasts when the fabric gets deeper.
SWITCH_PREFIX = "topocast-switch"
FILLER_KIND = ""
PREFIXES = {DOMAIN_KIND: "topocast-domain", SUB_DOMAIN_KIND: "topocast-sub-domain", FILLER_KIND: "topocast-filler"}


class HyperNode(Struct, frozen=True):
    tier: int
    unit: Unit
    members: set[Member]
    tier_name: str


class Forest(Struct, frozen=True):
    hypernodes: Mapping[str, HyperNode] = {}
    # For each kind of domain that has a tier, how many tiers of switches lie below it.
    positions: dict[str, int] = {}
    # The nodes that are left out of their domain or their leaf, so that the others can nest.
    strays: Sequence[str] = ()
    groups: Groups = {}
    # The HyperNode that lists each place's nodes. Empty if the shape also depends on which nodes a place has.
    holders: Mapping[Place, str] = {}
    expects_domains: bool = False

    def above(self, node: str) -> list[str]:
        """The HyperNodes that hold a node, closest first."""
        parents = {member: name for name, hypernode in self.hypernodes.items() for member in hypernode.members}
        chain, parent = [], parents.get(("Node", node))
        while parent:
            chain.append(parent)
            parent = parents.get(("HyperNode", parent))
        return chain

    def regrouped(self, groups: Groups) -> "Forest | None":
        """The forest for these groups, if nodes have only come, gone or moved among the same places."""
        changed = differing(self.groups, groups)
        if not all(place in self.holders and place in groups for place in changed):
            return None
        hypernodes = dict(self.hypernodes)
        for members, combine in ((self.groups, set.difference), (groups, set.union)):
            for place in changed:
                old = hypernodes[name := self.holders[place]]
                hypernodes[name] = replace(old, members=combine(old.members, _node_members(members[place])))
        return replace(self, hypernodes=hypernodes, groups=groups)

    def renamed(self, names: Mapping[str, str]) -> Mapping[str, HyperNode]:
        def rename(member: Member) -> Member:
            return ("HyperNode", names.get(member[1], member[1])) if member[0] == "HyperNode" else member

        if not names:
            return self.hypernodes
        return {
            names.get(name, name): replace(one, members=set(map(rename, one.members))) if one.tier > 1 else one
            for name, one in self.hypernodes.items()
        }


def build_forest(groups: Groups, former_positions: Mapping[str, int], *, expects_domains: bool = False) -> Forest:
    """Volcano ignores a limit to a tier name that nothing has. So the tier of domains that are expected is kept."""
    height = heights(place.path for place in groups)
    depth = max(height.values(), default=-1) + 1
    nested = add_domains(_chains(groups, height), groups, depth, former_positions)
    is_vacant = expects_domains and not nested.ranks
    ranks = sorted([*range(depth), *nested.ranks, *[LOWEST_DOMAINS] * is_vacant])
    hypernodes: dict[str, HyperNode] = {}
    holders: dict[Place, str] = {}

    def members_of(unit: Unit) -> set[Member]:
        if (name := _name(unit)) not in hypernodes:
            tier_name = unit.kind or (DOMAIN_KIND if is_vacant else "")
            hypernodes[name] = HyperNode(ranks.index(unit.rank) + 1, unit, set(), tier_name)
        return hypernodes[name].members

    for place, chain in nested.chains.items():
        fillers = _fillers(place, groups[place], chain, ranks[0], has_domains=len(ranks) > depth)
        for first, nodes in fillers or ([(chain[0], groups[place])] if chain else []):
            members_of(first).update(_node_members(nodes))
            if fillers and chain:
                members_of(chain[0]).add(("HyperNode", _name(first)))
        if chain and not fillers and not nested.is_by_majority:
            holders[place] = _name(chain[0])
        for child, parent in pairwise(chain):
            members_of(parent).add(("HyperNode", _name(child)))
    strays = sorted(name for place in nested.strays for name in groups[place])
    return Forest(dict(sorted(hypernodes.items())), nested.positions, strays, groups, holders, expects_domains)


def _chains(groups: Groups, height: Mapping[str, int]) -> Chains:
    switches = {switch: Unit(tier, f"{TIER_KIND}{tier}", switch) for switch, tier in height.items()}
    # A node whose switches are unknown would pull its whole domain out of the tree.
    cabled = {place.domain for place in groups if place.path}
    return {
        place: tuple(map(switches.__getitem__, place.path))
        for place in groups
        if place.path or place.domain not in cabled
    }


def _fillers(
    place: Place, nodes: tuple[str, ...], chain: Sequence[Unit], lowest: float, *, has_domains: bool
) -> list[tuple[Unit, tuple[str, ...]]]:
    """Volcano scores a node's locality only if a HyperNode of the lowest tier lists it, so these stand in.

    A job that asks for one domain may land on any of them. So each node that has no domain gets its own.
    """
    if (chain[0].rank == lowest) if chain else not place.path:
        return []
    if place.domain or not has_domains:
        value = "/".join((*place.path[:1], place.domain or "", *filter(None, [place.sub_domain])))
        return [(Unit(lowest, FILLER_KIND, value), nodes)]
    return [(Unit(lowest, FILLER_KIND, f"node/{node}"), (node,)) for node in nodes]


@lru_cache(maxsize=1 << 15)
def _node_members(nodes: tuple[str, ...]) -> frozenset[Member]:
    return frozenset(("Node", node) for node in nodes)


@lru_cache(maxsize=1 << 15)
def _name(unit: Unit) -> str:
    return name_for(PREFIXES.get(unit.kind, SWITCH_PREFIX), unit.value)
