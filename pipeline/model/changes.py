"""What differs between two topologies."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, islice

from msgspec import Struct

from pipeline.mappings import differing
from pipeline.model.facet import Value
from pipeline.model.matching import match_groups
from pipeline.model.topology import Node, Topology
from pipeline.text import counted, one_line


class Move(Struct, frozen=True, gc=False):
    node: str
    before: Node
    after: Node

    @property
    def is_loss(self) -> bool:
        return bool((self.before.path and not self.after.path) or (self.before.domain and not self.after.domain))

    def __str__(self) -> str:
        return f"{self.node}: {place_of(self.before)} -> {place_of(self.after)}"


class Changes(Struct, frozen=True):
    """The nodes that gained a place, lost it, or have another path or domain, each sorted by name."""

    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    moved: tuple[Move, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.moved)

    def nodes(self) -> list[str]:
        return [*(move.node for move in self.moved), *self.removed, *self.added]

    def lost(self) -> list[str]:
        """The nodes that lose their path or their domain."""
        return sorted([*self.removed, *(move.node for move in self.moved if move.is_loss)])

    def __str__(self) -> str:
        counts = {"added": self.added, "removed": self.removed, "moved": self.moved}
        told = [f"{counted(len(nodes), 'node')} {verb}" for verb, nodes in counts.items() if nodes]
        return ", ".join(told) or "no node moved"


def compare(old: Topology, new: Topology) -> Changes:
    before, after = old.nodes, new.nodes
    if not before:
        return Changes(added=tuple(sorted(after)))
    names = sorted(differing(before, after))
    moves = (Move(name, before[name], after[name]) for name in names if name in before and name in after)
    return Changes(
        added=tuple(name for name in names if name not in before),
        removed=tuple(name for name in names if name not in after),
        moved=tuple(move for move in moves if move.before.place != move.after.place),
    )


def compare_by_members(old: Topology, new: Topology, *, skip_extra_tiers: bool = False) -> Changes:
    """Like `compare`, but a node has moved only if it is with other nodes than before, whatever groups are called.

    With `skip_extra_tiers`, tiers between leaf and root that only one side has are left out. A hand-kept file often
    has no pods, and to say that half of its nodes have moved would hide the few that are on the wrong leaf.
    """
    before, after = old.nodes, new.nodes
    common = before.keys() & after.keys()
    paths = {name: (before[name].path, after[name].path) for name in common}
    domains = {name: (_domain_of(before[name]), _domain_of(after[name])) for name in common}
    moved = set[str]()
    for values in (paths, domains):
        counts = Counter(values.values())
        views = _views(counts) if skip_extra_tiers else [{pair: pair for pair in counts}]
        left = min((_left_in_view(counts, view) for view in views), key=lambda pairs: sum(counts[p] for p in pairs))
        moved.update(name for name, pair in values.items() if pair in left)
    return Changes(
        added=tuple(sorted(after.keys() - common)),
        removed=tuple(sorted(before.keys() - common)),
        moved=tuple(Move(name, before[name], after[name]) for name in sorted(moved)),
    )


# A node's old and new groups, smallest first. Nodes with the same pair all stay or all move.
_Pair = tuple[Value, Value]
_MOST_VIEWS = 20


def _domain_of(node: Node) -> Value:
    return (f"{node.domain}/{node.sub_domain or ''}", node.domain) if node.domain else ()


def tiers_in(topology: Topology) -> int:
    return max((len(place.path) for place in topology.places), default=0)


def _views(pairs: Collection[_Pair]) -> Iterator[dict[_Pair, _Pair]]:
    """The pairs as they are, then with each choice of middle tiers left out that makes both sides equally deep."""
    yield {pair: pair for pair in pairs}
    old, new = (max((len(pair[side]) for pair in pairs), default=0) for side in (0, 1))
    if old == new or min(old, new) < 2:
        return

    def without(tiers: Collection[int], path: Value) -> Value:
        return (*(switch for tier, switch in enumerate(path[:-1]) if tier not in tiers), *path[-1:])

    for tiers in islice(combinations(range(1, max(old, new) - 1), abs(old - new)), _MOST_VIEWS):
        yield {(a, b): (without(tiers, a), b) if old > new else (a, without(tiers, b)) for a, b in pairs}


def _left_in_view(counts: Mapping[_Pair, int], view: Mapping[_Pair, _Pair]) -> set[_Pair]:
    seen: Counter[_Pair] = Counter()
    for pair, nodes in counts.items():
        seen[view[pair]] += nodes
    left = _left_their_groups(seen)
    return {pair for pair in counts if view[pair] in left}


def _left_their_groups(counts: Mapping[_Pair, int]) -> set[_Pair]:
    staying = {pair for pair in counts if all(pair)}
    for tier in range(max((len(value) for pair in staying for value in pair), default=0)):
        # Above its root a node has the company that it has there.
        groups = {(old, new): (old[min(tier, len(old) - 1)], new[min(tier, len(new) - 1)]) for old, new in staying}
        shared: Counter[tuple[str, str]] = Counter()
        for pair, names in groups.items():
            shared[names] += counts[pair]
        matched = match_groups(shared).items()
        if leaving := {pair for pair in staying if groups[pair] not in matched}:
            # One side may have a switch more on the way, which changes no node's company.
            distinct: dict[frozenset[_Pair], int] = {}
            olds, news = (_company(staying, side, distinct) for side in (0, 1))
            staying -= {pair for pair in leaving if not tier or olds[pair] != news[pair]}
    return {pair for pair in counts if any(pair)} - staying


def _company(pairs: set[_Pair], side: int, distinct: dict[frozenset[_Pair], int]) -> dict[_Pair, set[int]]:
    """For each pair, the groups that it is in on one side. `distinct` gives groups with equal members one number."""
    members: dict[str, set[_Pair]] = {}
    for pair in pairs:
        for group in pair[side]:
            members.setdefault(group, set()).add(pair)
    numbers = {group: distinct.setdefault(frozenset(within), len(distinct)) for group, within in members.items()}
    return {pair: {numbers[group] for group in pair[side]} for pair in pairs}


def place_of(node: Node, names: Mapping[str, str] | None = None) -> str:
    """A node's place in words, widest switch first. `names` are those of switches, by ID."""
    parts = ["/".join((names or {}).get(switch, switch) for switch in reversed(node.path))] if node.path else []
    if node.domain:
        parts.append(f"domain {node.domain}" + (f" ({node.sub_domain})" if node.sub_domain else ""))
    return one_line(", ".join(parts))
