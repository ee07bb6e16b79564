"""Orders label keys into the levels of a Kueue or KAI Topology. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from operator import itemgetter

from msgspec import Struct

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
        used = set[str]().union(*self.labels.values())
        # Both widest first. Only keys that some node has.
        self.tiers, self.domains = [*filter(used.__contains__, tiers)], [*filter(used.__contains__, domains)]
        self.levels, self.lacking = cache(self._levels), cache(self._lacking)
        self.described_by, self.crossings = cache(self._described_by), cache(self._crossings)

    def _levels(self) -> Levels:
        """The keys that all nodes on the fabric have, each domain below the tiers that hold it, then the hostname."""
        every = list(self.labels.values())
        sets = [labels for labels in every if not labels.keys().isdisjoint(self.tiers)] or every
        levels = [key for key in self.tiers if all(key in labels for labels in sets)]
        position, above = 0, []
        for key in self.domains:
            if all(key in labels for labels in sets):
                above.append(key)
                while position < len(levels) and _within(sets, above, levels[position]):
                    position += 1
                levels.insert(position, key)
                position += 1
        return (*levels, HOSTNAME)[-MAX_LEVELS:]

    def _described_by(self, levels: Levels) -> list[Group]:
        """The groups that have all these levels. None has if they are out of order, or only the hostname."""
        keys = [key for key in levels if key != HOSTNAME]
        in_order = all(
            [key for key in keys if key in ordered] == [key for key in ordered if key in keys]
            for ordered in (self.tiers, self.domains)
        )
        wanted = set(keys)
        return [group for group, labels in self.labels.items() if labels.keys() >= wanted] if keys and in_order else []

    def _lacking(self, key: str) -> list[Group]:
        return [group for group, labels in self.labels.items() if key not in labels]

    def _crossings(self, keys: Levels) -> list[str]:
        complete, warnings = [labels for labels in self.labels.values() if labels.keys() >= set(keys)], []
        for index, key in enumerate(keys):
            # A sub-domain's name need only be unique within its domain.
            identity = self.domains[: self.domains.index(key) + 1] if key in self.domains else [key]
            if crossed := next((wider for wider in keys[:index] if not _within(complete, identity, wider)), None):
                warnings.append(f"a group of {key} crosses {crossed}, so the scheduler takes it for several")
        return warnings


class Labelling(Struct, frozen=True):
    sets: LabelSets
    nodes: Mapping[Group, Sequence[str]]

    def levels(self) -> list[str]:
        return list(self.sets.levels())

    def described_by(self, levels: Sequence[str]) -> list[Sequence[str]]:
        """The nodes that have all these levels, in groups."""
        return list(map(self.nodes.__getitem__, self.sets.described_by(tuple(levels))))

    def losses(self, levels: Sequence[str]) -> list[str]:
        """The nodes that a scheduler will leave out, and the groups that it will split, given these levels."""
        keys = tuple(key for key in levels if key in self.sets.tiers or key in self.sets.domains)
        lacks = ((key, self._lacking(key)) for key in keys)
        left_out = [f"the scheduler leaves out {nodes} for lack of the level {key}" for key, nodes in lacks if nodes]
        return left_out + self.sets.crossings(keys)

    def omissions(self, levels: Sequence[str]) -> list[str]:
        fixes = dict.fromkeys(self.sets.tiers, "padTiers") | dict.fromkeys(self.sets.domains, "a nodeSelector")
        return [
            f"{key} is not used as a level, since it is missing on {lacking}; set {fix} on the k8s sink, or set levels"
            for key, fix in fixes.items()
            if key not in levels and (lacking := self._lacking(key))
        ]

    def _lacking(self, key: str) -> str:
        nodes = sorted(chain.from_iterable(map(self.nodes.__getitem__, self.sets.lacking(key))))
        return f"{counted(len(nodes), 'node')} ({some(nodes)})" if nodes else ""


def _within(sets: Sequence[Mapping[str, str]], inner: Sequence[str], outer: str) -> bool:
    """Whether nodes that agree on the keys `inner` always agree on `outer`."""
    pairs = set(map(itemgetter(outer, *inner), sets))
    return len(pairs) == len({pair[1:] for pair in pairs})
