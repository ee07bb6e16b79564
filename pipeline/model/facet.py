"""One of the two things that are known of a node: its path through the fabric, or its accelerator domain."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from pipeline.mappings import missing, only, without

FacetName = Literal["fabric", "domains"]
FABRIC: Final = "fabric"
DOMAINS: Final = "domains"
FACETS: tuple[FacetName, ...] = (FABRIC, DOMAINS)

# Switch IDs, closest to the node first.
SwitchPath = tuple[str, ...]
# A switch path, or a domain followed by its sub-domain if it has one. Never empty.
Value = tuple[str, ...]


class Facet(Struct, frozen=True):
    """A table of one facet: what a provider saw, what is published, or what waits to be."""

    values: Mapping[str, Value] = {}

    # Only the fabric has these. `Topology` explains them.
    switch_names: Mapping[str, str] = {}
    groups: Mapping[str, tuple[str, ...]] = {}
    links: Mapping[str, Sequence[str]] = {}
    descriptions: Mapping[str, str] = {}

    def switches(self) -> set[str]:
        return set[str]().union(*set(self.values.values()))

    def without(self, names: Collection[str]) -> "Facet":
        return self if (values := without(self.values, names)) is self.values else replace(self, values=values)

    def only(self, names: Mapping[str, object]) -> "Facet":
        """These nodes, and nothing about the switches of the others."""
        if (rest := self.without(missing(self.values, names))) is self:
            return self
        switches = rest.switches()
        groups = only(self.groups, switches)
        descriptions = only(self.descriptions, switches.union(*groups.values()))
        return Facet(rest.values, only(self.switch_names, switches), groups, only(self.links, names), descriptions)

    def moves_to(self, new: "Facet") -> Counter[tuple[Value, Value]]:
        """How many nodes have the first value here, and the second in `new`."""
        pairs = Counter(zip(self.values.values(), map(new.values.get, self.values), strict=True))
        return Counter({(was, now): nodes for (was, now), nodes in pairs.items() if now})
