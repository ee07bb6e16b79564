"""The label values that stand for a topology's switches and domains. All Kubernetes engines use the same ones."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from pipeline.clients.kubernetes.names import hashed_value, label_value
from pipeline.model.facet import SwitchPath
from pipeline.model.topology import Place, Topology

TIER_PREFIX = "fabric.topograph.run/tier-"
# What NFD's features and Volcano's tiers are called.
TIER_KIND, DOMAIN_KIND, SUB_DOMAIN_KIND = "fabric-tier-", "accelerator-domain", "accelerator-sub-domain"


# The members of each place, whose switches and domains are valid label values.
Groups = Mapping[Place, tuple[str, ...]]


def label_places(topology: Topology, *, padded: bool = False) -> dict[Place, Place]:
    """Each place of the topology, spelt in label values."""
    tiers = heights(place.path for place in topology.places) if padded else {}
    depth = max(tiers.values(), default=-1) + 1
    names = {name for place in topology.places for name in (*place.path, place.domain, place.sub_domain)}
    # Kueue keeps hosts and groups in one table, so a group named like a host would be taken for it.
    hosts = frozenset(name for name in names if name and (name in topology.nodes or name in topology.unplaced))
    return {
        place: _spelt(replace(place, path=_pad(place.path, tiers, depth)) if padded else place, hosts)
        for place in topology.places
    }


def label_groups(topology: Topology, *, padded: bool = False) -> Groups:
    return dict(zip(label_places(topology, padded=padded).values(), topology.places.values(), strict=True))


def label_place(node: str, topology: Topology, *, padded: bool = False) -> Place | None:
    return label_places(topology, padded=padded)[topology.nodes[node].place] if node in topology.nodes else None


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
