"""Orders label keys into the levels of a Kueue or KAI Topology. Pure."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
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
        self.ordered, self.having, self.lacking = cache(self._ordered), cache(self._having), cache(self._lacking)
        self.crossings, self.has_leaf_without = cache(self._crossings), cache(self._has_leaf_without)
        self.used = set[str]().union(*self.labels.values())

    def within(self, groups: Iterable[Group]) -> "LabelSets":
        return LabelSets({group: self.labels.get(group, {}) for group in groups}, self.tiers, self.domains)

    def are_in_order(self, levels: Sequence[str]) -> bool:
        return all(
            [key for key in levels if key in ordered] == [key for key in ordered if key in levels]
            for ordered in (self.tiers, self.domains)
        )

    def _ordered(self, keys: frozenset[str]) -> Levels:
        """The tiers from the widest down, each domain below the tiers that hold it, then the hostname."""
        sets = [labels for labels in self.labels.values() if labels.keys() >= keys]
        levels, position, above = [key for key in self.tiers if key in keys], 0, []
        for key in filter(keys.__contains__, self.domains):
            above.append(key)
            while position < len(levels) and _within(sets, above, levels[position]):
                position += 1
            levels.insert(position, key)
            position += 1
        return (*levels, HOSTNAME)[-MAX_LEVELS:]

    def _having(self, *keys: str) -> list[Group]:
        return [group for group, labels in self.labels.items() if all(key in labels for key in keys)]

    def _lacking(self, key: str) -> list[Group]:
        return [group for group, labels in self.labels.items() if key not in labels]

    def _has_leaf_without(self, key: str) -> bool:
        leaves = {place.path[:1] for place, _ in self.having(key)}
        return any(place.path[:1] not in leaves for place, _ in self.lacking(key))

    def _crossings(self, keys: Levels) -> list[str]:
        complete, warnings = [self.labels[group] for group in self.having(*keys)], []
        for index, key in enumerate(keys):
            # A sub-domain's name need only be unique within its domain.
            identity = [one for one in keys[: index + 1] if one in self.domains] if key in self.domains else [key]
            if crossed := next((wider for wider in keys[:index] if not _within(complete, identity, wider)), None):
                warnings.append(f"a group of {key} crosses {crossed}, so the scheduler takes it for several")
        return warnings


class Labelling(Struct, frozen=True):
    sets: LabelSets
    nodes: Mapping[Group, Sequence[str]]

    def count(self, *keys: str) -> int:
        """How many labelled nodes have all these keys."""
        return sum(map(len, map(self.nodes.__getitem__, self.sets.having(*keys))))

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
        keys = tuple(key for key in levels if key in self.sets.tiers or key in self.sets.domains)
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


def _within(sets: Sequence[Mapping[str, str]], inner: Sequence[str], outer: str) -> bool:
    """Whether nodes that agree on the keys `inner` always agree on `outer`."""
    pairs = set(map(itemgetter(outer, *inner), sets))
    return len(pairs) == len({pair[1:] for pair in pairs})
