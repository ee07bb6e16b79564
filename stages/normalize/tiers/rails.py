"""Finds the switches that serve the same members: the rail leaves of a unit, or the spines of a pod.

A member is a node in the first tier, and a group of the tier below in the others.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from stages.normalize.tiers.graph import inverted

# A member's largest few bundles say all there is to say, and the limit keeps the cost linear.
_COMPARED = 16


class Surroundings(Struct, frozen=True):
    # By switch, the first switch of the subnet that it is cabled into.
    subnet: Mapping[str, str]
    # By subnet, its number of switches, and of cables to hosts that are no nodes.
    switches: Mapping[str, int]
    outsiders: Mapping[str, int]
    # By switch, the adapters that might be any member's.
    unnamed: Mapping[str, int]
    # Gives the rate of each host's link to a subnet. It reads every cable, so it is only for doubtful cases.
    read_rates: Callable[[str], Mapping[str, str]]


class Candidate(Struct):
    """Switches that would be one group, if their members choose them."""

    switches: list[str]
    # Serves several groups that are otherwise apart, as a storage switch does.
    straddles: bool
    # Serves only a part of what another candidate does.
    fragment: bool


class _Bundle(Struct, eq=False):
    """Switches with exactly the same members."""

    switches: list[str]
    members: frozenset[str]
    subnets: frozenset[str]
    unnamed: int
    rank: int


class _Reach(Struct):
    """The other bundles that a large one may serve."""

    # How many members each has in common with it.
    shared: Counter[_Bundle]
    inside: list[_Bundle]
    # By subnet, those that are cabled apart from it.
    outside: dict[str, list[_Bundle]]


def find_candidates(served: Mapping[str, Iterable[str]], around: Surroundings, *, of_nodes: bool) -> list[Candidate]:
    """`served` has each switch's members. Each bundle joins at most one larger one, so no stray cable fuses two."""
    alike = inverted({switch: frozenset(members) for switch, members in served.items()})
    ordered = sorted(alike.items(), key=lambda item: (-len(item[0]), -len(item[1]), item[1]))
    bundles = [
        _Bundle(
            switches,
            members,
            frozenset(around.subnet[switch] for switch in switches),
            min(around.unnamed.get(switch, 0) for switch in switches) if of_nodes else 0,
            rank,
        )
        for rank, (members, switches) in enumerate(ordered)
    ]
    comparison = _Comparison(bundles, around, of_nodes)
    straddling: set[_Bundle] = set()
    candidate_of: dict[_Bundle, Candidate] = {}
    heads: dict[_Bundle, list[_Bundle]] = {}
    for bundle in bundles:
        larger = comparison.larger_than(bundle)
        for other in larger:
            if comparison.reaches_beyond(other, bundle):
                if comparison.is_substantial(bundle) or bundle.subnets.isdisjoint(other.subnets):
                    straddling.add(other)
            elif comparison.are_rails(other, bundle):
                candidate_of[bundle] = candidate_of[other]
                candidate_of[bundle].switches += bundle.switches
                break
        else:
            candidate_of[bundle] = Candidate(list(bundle.switches), straddles=False, fragment=False)
            heads[bundle] = larger
    for head, larger in heads.items():
        candidate = candidate_of[head]
        candidate.switches.sort()
        # One stray switch among a group's own does not make the whole group a straddler.
        candidate.straddles = head in straddling and len(head.switches) * 2 >= len(candidate.switches)
        candidate.fragment = any(other not in straddling for other in larger)
    return [candidate_of[head] for head in heads]


class _Comparison:
    def __init__(self, bundles: Sequence[_Bundle], around: Surroundings, of_nodes: bool) -> None:
        self._around, self._of_nodes = around, of_nodes
        self._reaches: dict[_Bundle, _Reach] = {}
        self._serving: dict[str, list[_Bundle]] = {}
        for bundle in bundles:
            for member in bundle.members:
                if len(serving := self._serving.setdefault(member, [])) < _COMPARED:
                    serving.append(bundle)

    def larger_than(self, bundle: _Bundle) -> list[_Bundle]:
        """The larger bundles that serve most of its members, the most alike first."""
        if not bundle.rank:
            return []
        size = len(bundle.members)
        nearby = set().union(*map(self._serving.__getitem__, bundle.members))
        shared = {other: len(other.members & bundle.members) for other in nearby if other.rank < bundle.rank}
        fitting = [
            other
            for other, common in shared.items()
            if common * 2 > size or (common * 2 == len(other.members) and self._may_share_half(other, bundle))
        ]
        return sorted(fitting, key=lambda other: (len(other.members) - 2 * shared[other], other.rank))

    def _may_share_half(self, one: _Bundle, other: _Bundle) -> bool:
        """Two lost cables leave a small pod's two spines, or a tiny unit's two leaves, with only half in common."""
        return len(one.switches) == 1 == len(other.switches) and (not self._of_nodes or len(one.members) == 2)

    def is_substantial(self, bundle: _Bundle) -> bool:
        """Whether it could be a group in its own right, and not just what is left of a damaged rail."""
        if bundle.unnamed >= len(bundle.members):
            return False
        return len(bundle.switches) > 1 or (self._of_nodes and len(bundle.members) > 1)

    def reaches_beyond(self, large: _Bundle, small: _Bundle) -> bool:
        """Whether `large` also serves another group, which has next to nothing to do with `small`."""
        reach = self._reach_of(large)
        within = Counter(other for member in large.members & small.members for other in self._serving[member])
        for other in chain(reach.inside, *(reach.outside.get(subnet, ()) for subnet in small.subnets)):
            common = reach.shared[other] - within[other]
            if len(other.members & small.members) * 2 >= min(len(other.members), len(small.members)):
                continue
            inside = common * 2 > len(other.members)
            from_outside = other.subnets.isdisjoint(large.subnets) and not other.subnets.isdisjoint(small.subnets)
            if (inside and self.is_substantial(other)) or (from_outside and (inside or common > 1)):
                return True
        return False

    def _reach_of(self, large: _Bundle) -> _Reach:
        """Worked out once, since one storage switch may be compared with thousands of groups."""
        if large not in self._reaches:
            shared = Counter(other for member in large.members for other in self._serving[member])
            reach = self._reaches[large] = _Reach(shared, [], {})
            for other, common in shared.items():
                is_inside = common * 2 > len(other.members)
                if is_inside and self.is_substantial(other):
                    reach.inside.append(other)
                elif other.subnets.isdisjoint(large.subnets) and (is_inside or common > 1):
                    for subnet in other.subnets:
                        reach.outside.setdefault(subnet, []).append(other)
        return self._reaches[large]

    def are_rails(self, large: _Bundle, small: _Bundle) -> bool:
        if not self._of_nodes:
            return True
        if self._is_uplinked(small) and not self._is_uplinked(large):
            return False
        return (len(large.members & small.members) + small.unnamed) * 2 >= len(large.members)

    def _is_uplinked(self, bundle: _Bundle) -> bool:
        return any(self._around.switches[subnet] > 1 for subnet in bundle.subnets)
