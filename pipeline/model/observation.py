"""What one answer of a provider says of one facet."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.facet import Facet
from pipeline.model.problems import Problem


class Absence(Enum):
    """Why an observation has no value for a node."""

    # The node has none.
    NONE = auto()
    # The answer could not have shown it.
    UNSEEN = auto()
    # Unseen too, though the node is up and the scan was complete.
    MISSED = auto()


class Observation(Struct, frozen=True):
    """For each node a value, none, or unseen. Only the first two are evidence, so an unseen node stays as it is."""

    facet: Facet = Facet()
    # Why the answer is of no use, so that every node is unseen.
    failure: Failure | None = None
    # Why it may be incomplete. Empty when it is complete.
    partial: str = ""
    # Nodes for which having no value is the provider's answer.
    answered: Collection[str] = ()
    # Nodes left out on purpose. They lose their value even while they are down.
    excluded: frozenset[str] = frozenset()
    # Nodes that could not be asked.
    silent: frozenset[str] = frozenset()
    # Nodes whose earlier value, if they have one, is better than the one given here.
    provisional: frozenset[str] = frozenset()
    # Nodes that the scheduler had down when the provider was asked.
    down: frozenset[str] = frozenset()
    # When the answer came, in seconds since the epoch.
    at: float = 0.0

    # Why a node has no value, and what to do about it.
    reasons: Mapping[str, str] = {}
    problems: Sequence[Problem] = ()
    cabled: tuple[CabledFabric, ...] = ()
    # `Fabric` and `Domains` explain these.
    aliases: Mapping[str, str] = {}
    unhealthy: Mapping[str, str] = {}
    is_nominal: bool = False

    def absence(self, name: str, *, down: Collection[str], has_roster: bool) -> Absence:
        """With no roster, the provider's answer is the only list of nodes, so one that it lacks has gone."""
        if name in self.excluded:
            return Absence.NONE
        if self.partial or name in down or name in self.down or name in self.provisional:
            return Absence.UNSEEN
        if name in self.answered:
            return Absence.NONE
        if name in self.silent:
            return Absence.UNSEEN
        return Absence.MISSED if has_roster else Absence.NONE

    def without(self, names: Collection[str]) -> "Observation":
        return self if (facet := self.facet.without(names)) is self.facet else replace(self, facet=facet)
