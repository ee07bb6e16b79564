"""One of the two things that are known of a node: its path through the fabric, or its accelerator domain."""

from collections.abc import Collection, Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import without
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.problems import Problem

FacetName = Literal["fabric", "domains"]
FABRIC: Final = "fabric"
DOMAINS: Final = "domains"
FACETS: tuple[FacetName, ...] = (FABRIC, DOMAINS)

# Switch IDs, closest to the node first.
SwitchPath = tuple[str, ...]
# A switch path, or a domain followed by its sub-domain if it has one. Never empty.
Value = tuple[str, ...]


class Facet(Struct, frozen=True):
    """The same form serves for one provider's answer, for what is remembered of it, and for all providers together."""

    values: Mapping[str, Value] = {}
    # Why a node has no value, and what to do about it.
    reasons: Mapping[str, str] = {}
    problems: Sequence[Problem] = ()
    # Why the answer may be incomplete. Empty when it is complete.
    partial: str = ""
    # Nodes for which having no value is the provider's answer, and not a failure to see them.
    answered: Collection[str] = ()
    # Nodes that could not be asked.
    silent: frozenset[str] = frozenset()
    # Nodes left out on purpose. They lose their value even while they are down.
    excluded: frozenset[str] = frozenset()
    # Nodes whose remembered value, if they have one, is better than the one given here.
    provisional: frozenset[str] = frozenset()

    # Only the fabric has these. `Topology` explains them.
    switch_names: Mapping[str, str] = {}
    groups: Mapping[str, tuple[str, ...]] = {}
    links: Mapping[str, Sequence[str]] = {}
    descriptions: Mapping[str, str] = {}
    cabled: tuple[CabledFabric, ...] = ()

    def switches(self) -> set[str]:
        return set[str]().union(*set(self.values.values()))

    def without(self, names: Collection[str]) -> "Facet":
        return self if (values := without(self.values, names)) is self.values else replace(self, values=values)
