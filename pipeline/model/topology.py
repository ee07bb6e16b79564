"""The one model that every engine reads. Nothing in it may be changed: all sinks share one copy."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from pipeline.mappings import differing, only, regrouped
from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.facet import DOMAINS, FABRIC, FACETS, Facet, FacetName, SwitchPath, Value
from pipeline.model.observation import Observation
from pipeline.model.overrides import Correction
from pipeline.model.pools import Pool
from pipeline.model.problems import Problem
from pipeline.model.roster import Roster

DOMAIN_LABEL = "accelerator.topograph.run/domain"
SUB_DOMAIN_LABEL = "accelerator.topograph.run/sub-domain"
MAX_TIERS = 32
# Topograph's name for the leaf of the nodes that have no path.
NO_TOPOLOGY = "no-topology"

# What Slurm, pdsh and a shell all take for one plain word.
is_host_name = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,252}").fullmatch


class Place(Struct, frozen=True, gc=False, cache_hash=True):
    """Where a node is. The nodes of one rack mostly share one."""

    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None


class Node(Struct, frozen=True, gc=False):
    """A placed node: it has a path, a domain or both."""

    instance: str
    region: str = ""
    path: SwitchPath = ()
    domain: str | None = None
    sub_domain: str | None = None
    labels: Mapping[str, str] = {}

    @property
    def place(self) -> Place:
        return Place(self.path, self.domain, self.sub_domain)


class Unplaced(Struct, frozen=True, gc=False):
    reason: str
    instance: str = ""
    region: str = ""


class Unknown(Struct, frozen=True):
    """The nodes whose provider has not answered since the start. A sink leaves that facet as its target has it."""

    paths: frozenset[str] = frozenset()
    domains: frozenset[str] = frozenset()
    # The facets that are also unknown for nodes which the topology does not list.
    of_unlisted: frozenset[str] = frozenset()
    # By facet, the IDs of the providers that are waited for.
    providers: Mapping[str, tuple[str, ...]] = {}

    def __bool__(self) -> bool:
        return bool(self.providers)

    def explain(self, facets: Collection[str] = (FABRIC, DOMAINS)) -> str:
        """What a sink that needs these facets waits for. Empty if they are known."""
        return "; ".join(
            f"waiting for the {facet} from provider {', '.join(providers)}"
            for facet, providers in self.providers.items()
            if facet in facets
        )


class Topology(Struct, frozen=True, omit_defaults=True, dict=True):
    """Where every node is. The paths form a forest, and every placed node's name is a safe host name."""

    nodes: Mapping[str, Node] = {}
    unplaced: Mapping[str, Unplaced] = {}
    # Display names by switch ID, for the switches that have one.
    switch_names: Mapping[str, str] = {}
    # Whether Slurm trees list the nodes that have no path, under `no-topology`.
    no_topology: bool = False
    # The instances that were asked for, where that is fewer than the provider's own list.
    requested: frozenset[str] | None = None

    # The rest is evidence: a change to it alone is no new revision.
    # The real switches behind each ID that was chosen for a group of them.
    groups: Mapping[str, tuple[str, ...]] = {}
    # By node, the real switch at the end of each of its cables.
    links: Mapping[str, Sequence[str]] = {}
    problems: Sequence[Problem] = ()
    # What people call each real switch.
    descriptions: Mapping[str, str] = {}
    unknown: Unknown = Unknown()
    # For each node that is placed from memory, when a provider first failed to see it.
    unseen: Mapping[str, float] = {}
    # The nodes that an override applies to.
    corrections: Mapping[str, Correction] = {}
    # The scheduler's own list, if the nodes come from one.
    roster: Roster | None = None
    # By facet, each provider's ID with the nodes that it places. The first that has a node placed it.
    placed_by: Mapping[str, Sequence[tuple[str, Collection[str]]]] = {}
    # The latest cables of each provider that reads them.
    cabled: tuple[CabledFabric, ...] = ()
    # The latest answer of each provider of domains, whether or not the guard has let it through.
    seen_domains: tuple[Observation, ...] = ()
    # No node is in two. One that no configured pool selects, and whose GPUs are not known, is in none.
    pools: tuple[Pool, ...] = ()

    @cached_property
    def places(self) -> Mapping[Place, tuple[str, ...]]:
        """The sorted members of each place, in no order of places.

        A tuple is the same object as in the previous topology only if none of its nodes has changed.
        """
        return {place: tuple(sorted(names)) for place, names in _by_place(self.nodes.items()).items()}

    @property
    def machines(self) -> Mapping[str, str]:
        return self.roster.machines if self.roster else {}

    def has_domains(self, pool: Pool) -> bool | None:
        return pool.has_domains(self.roster.by_gpu if self.roster else {})

    def reuse_places(self, previous: "Topology") -> None:
        """Fill `places` from those of the topology that this one was made from."""
        if previous.nodes and "places" in vars(previous):
            changed = differing(previous.nodes, self.nodes)
            leaving, joining = (
                {name: node.place for name, node in only(one.nodes, changed).items()} for one in (previous, self)
            )
            vars(self)["places"] = regrouped(previous.places, leaving, joining)

    def unknown_facets(self, name: str, uid: str = "") -> list[FacetName]:
        """What a sink must leave as it is for this node. Nothing is known of a Node that has just taken the name."""
        if uid and self.roster and self.roster.has_other_machine(name, uid):
            return list(FACETS)
        unknown, is_listed = self.unknown, name in self.nodes or name in self.unplaced
        tables = zip(FACETS, (unknown.paths, unknown.domains), strict=True)
        return [kind for kind, names in tables if name in names or (not is_listed and kind in unknown.of_unlisted)]

    def needs_place(self, name: str) -> bool:
        """Whether it is up, has GPUs and could be placed, and the operator has not excluded it."""
        roster, correction = self.roster, self.corrections.get(name)
        is_excluded = correction is not None and correction.excluded
        is_wanted = roster and name in roster.with_gpus and name not in roster.down and not is_excluded
        return bool(is_wanted) and not any(name in nodes for nodes in self._placeless)

    @cached_property
    def _placeless(self) -> list[frozenset[str]]:
        """Where no provider looks for switches, the pools that have no domains."""
        if self.placed_by.get(FABRIC) or not self.placed_by.get(DOMAINS):
            return []
        return [
            pool.nodes
            for pool in self.pools
            if (is_meant := self.has_domains(pool)) is False
            or (not is_meant and self.nodes.keys().isdisjoint(pool.nodes))
        ]

    def facets(self) -> dict[FacetName, Facet]:
        paths: dict[str, Value] = {}
        domains: dict[str, Value] = {}
        for place, names in self.places.items():
            paths.update(dict.fromkeys(names if place.path else (), place.path))
            domain = tuple(filter(None, (place.domain, place.sub_domain)))
            domains.update(dict.fromkeys(names if place.domain else (), domain))
        fabric = Facet(paths, switch_names=self.switch_names, groups=self.groups, descriptions=self.descriptions)
        return {FABRIC: fabric, DOMAINS: Facet(domains)}

    def pathless(self) -> list[str]:
        """The nodes that belong under `no-topology`."""
        if not self.no_topology:
            return []
        pathless = [name for place, names in self.places.items() if not place.path for name in names]
        return [*pathless, *filter(is_host_name, self.unplaced)]


def _by_place(nodes: Iterable[tuple[str, Node]]) -> dict[Place, list[str]]:
    grouped: dict[tuple[SwitchPath, str | None, str | None], list[str]] = {}
    path, domain, sub_domain, members = None, None, None, list[str]()
    for name, node in nodes:
        # Neighbours in a list mostly share their place, which saves hashing it.
        if node.path is not path or node.domain is not domain or node.sub_domain is not sub_domain:
            path, domain, sub_domain = key = node.path, node.domain, node.sub_domain
            members = grouped.setdefault(key, [])
        members.append(name)
    return {Place(*key): names for key, names in grouped.items()}
