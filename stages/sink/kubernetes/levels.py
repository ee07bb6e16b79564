"""Orders label keys into the levels of a Kueue or KAI Topology. Pure."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.text import counted, some

HOSTNAME = "kubernetes.io/hostname"
MAX_LEVELS = 16


class Group(Struct, frozen=True):
    """Nodes that have the same labels."""

    labels: Mapping[str, str]
    nodes: Sequence[str]


class Labelling(Struct, frozen=True):
    groups: Sequence[Group]
    # Both widest first. Only keys that some node has.
    tiers: Sequence[str]
    domains: Sequence[str]

    def levels(self) -> list[str]:
        """The keys that all nodes on the fabric have, each domain below the tiers that hold it, then the hostname."""
        groups = [group for group in self.groups if not group.labels.keys().isdisjoint(self.tiers)] or self.groups
        levels = [key for key in self.tiers if all(key in group.labels for group in groups)]
        position, above = 0, []
        for key in self.domains:
            if all(key in group.labels for group in groups):
                above.append(key)
                while position < len(levels) and _within(groups, above, levels[position]):
                    position += 1
                levels.insert(position, key)
                position += 1
        return [*levels, HOSTNAME][-MAX_LEVELS:]

    def described_by(self, levels: Sequence[str]) -> list[Group]:
        """The groups that have all these levels. None has if they are out of order, or only the hostname."""
        keys = [key for key in levels if key != HOSTNAME]
        in_order = all(
            [key for key in keys if key in ordered] == [key for key in ordered if key in keys]
            for ordered in (self.tiers, self.domains)
        )
        wanted = set(keys)
        return [group for group in self.groups if group.labels.keys() >= wanted] if keys and in_order else []

    def losses(self, levels: Sequence[str]) -> list[str]:
        """The nodes that a scheduler will leave out, and the groups that it will split, given these levels."""
        keys = [key for key in levels if key in self.tiers or key in self.domains]
        warnings = []
        for key in keys:
            if lacking := self._lacking(key):
                warnings.append(f"the scheduler leaves out {lacking} for lack of the level {key}")
        complete = [group for group in self.groups if all(key in group.labels for key in keys)]
        for index, key in enumerate(keys):
            # A sub-domain's name need only be unique within its domain.
            identity = self.domains[: self.domains.index(key) + 1] if key in self.domains else [key]
            if crossed := next((wider for wider in keys[:index] if not _within(complete, identity, wider)), None):
                warnings.append(f"a group of {key} crosses {crossed}, so the scheduler takes it for several")
        return warnings

    def omissions(self, levels: Sequence[str]) -> list[str]:
        fixes = dict.fromkeys(self.tiers, "padTiers") | dict.fromkeys(self.domains, "a nodeSelector")
        return [
            f"{key} is no level, since it is missing on {lacking}; set {fix} on the k8s sink, or set levels"
            for key, fix in fixes.items()
            if key not in levels and (lacking := self._lacking(key))
        ]

    def _lacking(self, key: str) -> str:
        nodes = sorted(node for group in self.groups if key not in group.labels for node in group.nodes)
        return f"{counted(len(nodes), 'node')} ({some(nodes)})" if nodes else ""


def _within(groups: Sequence[Group], inner: Sequence[str], outer: str) -> bool:
    """Whether nodes that agree on the keys `inner` always agree on `outer`."""
    seen: dict[tuple[str | None, ...], str] = {}
    return all(
        seen.setdefault(tuple(map(group.labels.get, inner)), group.labels[outer]) == group.labels[outer]
        for group in groups
    )
