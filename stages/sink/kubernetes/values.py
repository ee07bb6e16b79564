"""The label values that stand for a topology's switches and domains. All Kubernetes engines use the same ones."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients.kubernetes.names import hashed_value, label_value
from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Place, Topology

TIER_PREFIX = "fabric.topograph.run/tier-"
# What NFD's features and Volcano's tiers are called.
TIER_KIND, DOMAIN_KIND, SUB_DOMAIN_KIND = "fabric-tier-", "accelerator-domain", "accelerator-sub-domain"


# The members of each place, whose switches and domains are valid label values.
Groups = Mapping[Place, tuple[str, ...]]


class Spelling(Struct, frozen=True):
    """How one topology's places are written in label values."""

    # The groups that are named like a host. Kueue keeps both in one table, and would take one for the other.
    hosts: frozenset[str] = frozenset()
    # With a depth, every path is padded to so many tiers, by each switch's own tier.
    depth: int = 0
    tiers: Mapping[str, int] = {}

    @classmethod
    def of(cls, topology: Topology, *, depth: int = 0) -> "Spelling":
        names = _names_in(places := tuple(topology.places))
        hosts = frozenset([*filter(topology.nodes.__contains__, names), *filter(topology.unplaced.__contains__, names)])
        return cls(hosts, depth, heights(place.path for place in places) if depth else {})

    def spelt(self, place: Place) -> Place:
        return _spelt(
            replace(place, path=_pad(place.path, self.tiers, self.depth)) if self.depth else place, self.hosts
        )


def label_groups(topology: Topology, *, depth: int = 0) -> Groups:
    return dict(
        zip(map(Spelling.of(topology, depth=depth).spelt, topology.places), topology.places.values(), strict=True)
    )


def label_place(node: str, topology: Topology, *, depth: int = 0) -> Place | None:
    return Spelling.of(topology, depth=depth).spelt(topology.nodes[node].place) if node in topology.nodes else None


def depth_of(topology: Topology) -> int:
    return max(map(len, map(attrgetter("path"), topology.places)), default=0)


@lru_cache(maxsize=2)
def _names_in(places: tuple[Place, ...]) -> set[str]:
    return {name for place in places for name in (*place.path, place.domain, place.sub_domain) if name}


@lru_cache(maxsize=1 << 15)
def _spelt(place: Place, hosts: frozenset[str]) -> Place:
    def value(name: str) -> str:
        return hashed_value(name) if name in hosts else label_value(name)

    domain, sub_domain = place.domain, place.sub_domain
    return Place(tuple(map(value, place.path)), domain and value(domain), sub_domain and value(sub_domain))


def listed(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())


def heights(paths: Iterable[SwitchPath]) -> dict[str, int]:
    """Each switch's tier, counted from the farthest node below it."""
    tiers: dict[str, int] = {}
    for path in paths:
        for tier, switch in enumerate(path):
            tiers[switch] = max(tier, tiers.get(switch, 0))
    return tiers


def _pad(path: SwitchPath, tiers: Mapping[str, int], depth: int) -> SwitchPath:
    """Each switch goes to its own tier, so that it has the same key on all its nodes. A gap repeats the one below."""
    if not path:
        return ()
    at_tier, padded = {tiers[switch]: switch for switch in path}, [path[0]]
    for tier in range(1, depth):
        padded.append(at_tier.get(tier, padded[-1]))
    return tuple(padded)
