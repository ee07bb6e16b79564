"""What a provider returns. Everything about a node is keyed by its name in the inventory."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from pipeline.errors import Failure
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import Cabling
from pipeline.model.facet import DOMAINS, FABRIC, SwitchPath
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.problems import Problem


class Fabric(Struct, frozen=True):
    """Each node's switches, closest first. `Topology` explains the fields that it shares."""

    paths: Mapping[str, SwitchPath]
    switch_names: Mapping[str, str] = {}
    # Why a node has no path, and what to do about it.
    reasons: Mapping[str, str] = {}
    # Why the answer may be incomplete. Empty when it is complete.
    partial: str = ""
    groups: Mapping[str, tuple[str, ...]] = {}
    links: Mapping[str, Sequence[str]] = {}
    problems: Sequence[Problem] = ()
    descriptions: Mapping[str, str] = {}
    # Nodes that are known to have no path, if `paths` lacks them. Any other was not seen, and keeps the path it had.
    answered: Collection[str] = ()
    # Nodes that keep the path they had, if they had one, whatever `paths` says.
    provisional: frozenset[str] = frozenset()
    # By switch, another ID that it may have been published under. If so, it keeps that one.
    aliases: Mapping[str, str] = {}
    # Set by topocast when it makes the paths from a `Cabling`.
    cabled: CabledFabric | None = None


class Domains(Struct, frozen=True):
    """Each node's accelerator domain and, within it, sub-domain."""

    domains: Mapping[str, str]
    sub_domains: Mapping[str, str] = {}
    reasons: Mapping[str, str] = {}
    partial: str = ""
    problems: Sequence[Problem] = ()
    # Nodes that are known to have no domain, if `domains` lacks them. By default, all that the provider could see.
    answered: Collection[str] | None = None
    # By node, what is wrong with a GPU's NVLink.
    unhealthy: Mapping[str, str] = {}
    # Whether the domains are reservations or lines in a file, so that a node without one may well be sound.
    is_nominal: bool = False
    # Set if no domain could be read, so that only `unhealthy` is of use.
    failure: Failure | None = None


class Findings(Struct, frozen=True):
    """The two facets fail separately. One that the provider does not look for is `None`."""

    fabric: Fabric | Cabling | Failure | None = None
    domains: Domains | Failure | None = None
    # The provider's own list of nodes, if it has one.
    inventory: Inventory | None = None
    # Nodes that could not be asked. They keep what was known of them.
    silent: frozenset[str] = frozenset()
    no_topology: bool = False
    labels: Mapping[str, Mapping[str, str]] = {}
    # A model is published as written: whole, whichever nodes were asked for, and with no labels added.
    verbatim: bool = False
    # Nodes that turned out to be another instance than the inventory said.
    identities: Mapping[str, Identity] = {}
    # Nodes left out on purpose. They lose their place even while they are down.
    excluded: frozenset[str] = frozenset()

    @classmethod
    def nothing(cls, facets: Collection[str]) -> "Findings":
        return cls(Fabric({}) if FABRIC in facets else None, Domains({}) if DOMAINS in facets else None)
