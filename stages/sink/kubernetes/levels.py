"""Orders label keys into the levels of a Kueue or KAI Topology. Pure."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain, combinations
from operator import itemgetter

from msgspec import Struct

from pipeline.model.topology import SUB_DOMAIN_LABEL
from pipeline.text import counted, some
from stages.sink.kubernetes.selection import Group

HOSTNAME = "kubernetes.io/hostname"
MAX_LEVELS = 16

Levels = tuple[str, ...]


class LabelSets:
    """The distinct sets of labels in a cluster. They seldom change when a node does, so every answer is kept."""

    def __init__(self, labels: Mapping[Group, Mapping[str, str]], tiers: Iterable[str], domains: Iterable[str]) -> None:
        self.groups = labels.keys()
        self.labels = {group: own for group, own in labels.items() if own}
        # Both widest first.
        self.tiers, self.domains = [*tiers], [*filter(None, domains)]
        self.having, self.lacking, self.splits = cache(self._having), cache(self._lacking), cache(self._splits)
        self.crossings, self.has_leaf_without = cache(self._crossings), cache(self._has_leaf_without)
        self.used = set[str]().union(*self.labels.values())

    def within(self, groups: Iterable[Group]) -> "LabelSets":
        return LabelSets({group: self.labels.get(group, {}) for group in groups}, self.tiers, self.domains)

    def are_in_order(self, levels: Sequence[str]) -> bool:
        return all(
            [key for key in levels if key in ordered] == [key for key in ordered if key in levels]
            for ordered in (self.tiers, self.domains)
        )

    def known(self, levels: Iterable[str]) -> Levels:
        return tuple(key for key in levels if key in self.tiers or key in self.domains)

    def _having(self, *keys: str) -> list[Group]:
        return [group for group, labels in self.labels.items() if all(key in labels for key in keys)]

    def _lacking(self, key: str) -> list[Group]:
        return [group for group, labels in self.labels.items() if key not in labels]

    def _has_leaf_without(self, key: str) -> bool:
        leaves = {place.path[:1] for place, _ in self.having(key)}
        return any(place.path[:1] not in leaves for place, _ in self.lacking(key))

    def _crossings(self, keys: Levels) -> list[str]:
        warnings = []
        for index, key in enumerate(keys):
            if crossed := next((wider for wider in keys[:index] if self.splits(keys, key, wider)), None):
                warnings.append(f"a group of {key} crosses {crossed}, so the scheduler takes it for several")
        return warnings

    def _splits(self, keys: Levels, inner: str, outer: str) -> list[Collection[list[Group]]]:
        """Among the nodes that have all `keys`, each group of `inner` that crosses `outer`, in its pieces."""
        # A sub-domain's name need only be unique within its domain.
        above = self.domains[: self.domains.index(inner)] if inner in self.domains else ()
        groups = self.having(*keys)
        sets = list(map(self.labels.__getitem__, groups))
        names = list(map(itemgetter(*filter(keys.__contains__, above), inner), sets))
        sides = list(map(itemgetter(outer), sets))
        if len(pairs := set(zip(names, sides, strict=True))) == len(set(names)):
            return []
        counts = Counter(map(itemgetter(0), pairs))
        pieces: dict[object, dict[str, list[Group]]] = {}
        for group, name, side in zip(groups, names, sides, strict=True):
            if counts[name] > 1:
                pieces.setdefault(name, {}).setdefault(side, []).append(group)
        return [one.values() for one in pieces.values()]


class _Harm(Struct, frozen=True):
    """What it costs to put one level above another. A group that only a few nodes stray from does not count."""

    # The nodes of the groups that are split, and those of them that are outside their group's largest piece.
    nodes: int
    strays: int


class Labelling(Struct, frozen=True):
    sets: LabelSets
    nodes: Mapping[Group, Sequence[str]]

    def count(self, *keys: str) -> int:
        """How many labelled nodes have all these keys."""
        return sum(map(len, map(self.nodes.__getitem__, self.sets.having(*keys))))

    def ordered(self, keys: Collection[str]) -> list[str]:
        """The tiers from the widest down, each domain where it splits the fewest nodes off, then the hostname."""
        levels, position = [key for key in self.sets.tiers if key in keys], 0
        domains = [key for key in self.sets.domains if key in keys]
        every = (*levels, *domains)
        for key in domains:
            while position < len(levels) and not self._goes_above(every, key, levels[position]):
                position += 1
            levels.insert(position, key)
            position += 1
        return [*levels, HOSTNAME][-MAX_LEVELS:]

    def misorder(self, levels: Sequence[str]) -> str:
        """How these levels split most groups, if another order would not.

        That is far more than it takes to choose an order, so that nothing in between changes one that exists.
        """
        keys = self.sets.known(levels)
        for wider, key in combinations(keys, 2):
            harm = self._harm(keys, key, wider)
            if harm.strays > 1 and 2 * harm.nodes > (total := self.count(*keys)):
                best = self.ordered(keys)
                if 2 * self._harm(keys, wider, key).nodes <= total and (key, wider) in combinations(best, 2):
                    return f"splits most groups of {key} by listing it below {wider}"
        return ""

    def _goes_above(self, keys: Levels, domain: str, tier: str) -> bool:
        strays = self._harm(keys, domain, tier).strays
        return strays > 0 and strays >= self._harm(keys, tier, domain).strays

    def _harm(self, keys: Levels, inner: str, outer: str) -> _Harm:
        nodes = strays = 0
        for pieces in self.sets.splits(keys, inner, outer):
            sizes = [sum(map(len, map(self.nodes.__getitem__, piece))) for piece in pieces]
            if not are_few(apart := sum(sizes) - max(sizes), sum(sizes)):
                nodes, strays = nodes + sum(sizes), strays + apart
        return _Harm(nodes, strays)

    def usual_tiers(self) -> frozenset[str]:
        """The tiers that all nodes on the fabric have, or all but a few."""
        counts = {key: self.count(key) for key in self.sets.tiers if key in self.sets.used}
        cabled = max(counts.values(), default=0)
        return frozenset(key for key, count in counts.items() if are_few(cabled - count, cabled))

    def usual_domains(self) -> list[str]:
        """The key that most domains are in, and the sub-domain's if it is as usual."""
        key = max((key for key in self.sets.domains if key != SUB_DOMAIN_LABEL), key=self.count)
        count = self.count(key)
        return [key, *[SUB_DOMAIN_LABEL] * are_few(count - self.count(key, SUB_DOMAIN_LABEL), count)]

    def described_by(self, levels: Sequence[str]) -> list[Sequence[str]]:
        """The nodes that have all these levels, in groups. None has if they are out of order, or only the hostname."""
        keys = [key for key in levels if key != HOSTNAME]
        return (
            list(map(self.nodes.__getitem__, self.sets.having(*keys))) if keys and self.sets.are_in_order(keys) else []
        )

    def losses(self, levels: Sequence[str]) -> list[str]:
        """The nodes that a scheduler will leave out, and the groups that it will split, given these levels."""
        keys = self.sets.known(levels)
        lacks = ((key, self._lacking(key)) for key in keys)
        left_out = [f"the scheduler leaves out {nodes} for lack of the level {key}" for key, nodes in lacks if nodes]
        return left_out + self.sets.crossings(keys)

    def omissions(self, levels: Collection[str]) -> list[str]:
        return [
            f"{key} is not used as a level, since it is missing on {lacking}; "
            "set padTiers on the k8s sink, or set levels"
            for key in self.sets.tiers
            if key in self.sets.used and key not in levels and (lacking := self._lacking(key))
        ]

    def _lacking(self, key: str) -> str:
        nodes = sorted(chain.from_iterable(map(self.nodes.__getitem__, self.sets.lacking(key))))
        return f"{counted(len(nodes), 'node')} ({some(nodes)})" if nodes else ""


def are_few(count: int, total: int) -> bool:
    """Whether so many nodes are exceptions, and not a kind of their own."""
    return count <= max(1, total // 10) and 2 * count < total
