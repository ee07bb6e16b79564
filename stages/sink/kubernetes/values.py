"""The label values that stand for a topology's switches and domains. All Kubernetes engines use the same ones."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from pipeline.clients.kubernetes.names import hashed_value, label_value
from pipeline.model.topology import SwitchPath, Topology
from pipeline.supervision import compute

TIER_PREFIX = "fabric.topograph.run/tier-"
# What NFD's features and Volcano's tiers are called.
TIER_KIND, DOMAIN_KIND, SUB_DOMAIN_KIND = "fabric-tier-", "accelerator-domain", "accelerator-sub-domain"


class Place(Struct, frozen=True, cache_hash=True):
    """Where a node is, in valid label values."""

    tiers: SwitchPath
    domain: str | None
    sub_domain: str | None


class Placement:
    """Keeps the places of the latest topology, since a sink looks at the same one many times."""

    def __init__(self, *, padded: bool = False) -> None:
        self._padded = padded
        self._latest: tuple[Topology | None, Mapping[str, Place]] = (None, {})

    async def of(self, topology: Topology) -> Mapping[str, Place]:
        known, found = self._latest
        if known is not topology:
            found = await compute(lambda: places(topology, padded=self._padded), size=len(topology.nodes))
            self._latest = topology, found
        return found


def places(topology: Topology, *, padded: bool = False) -> dict[str, Place]:
    """By node. Nodes in one place share one object."""

    def value(name: str) -> str:
        # Kueue keeps hosts and groups in one table, so a group named like a host would be taken for it.
        return hashed_value(name) if name in topology.nodes or name in topology.unplaced else label_value(name)

    distinct = {(node.path, node.domain, node.sub_domain) for node in topology.nodes.values()}
    tiers = heights(path for path, _, _ in distinct) if padded else {}
    depth = max(tiers.values(), default=-1) + 1
    shared = {
        (path, domain, sub_domain): Place(
            tuple(map(value, _pad(path, tiers, depth) if padded else path)),
            domain and value(domain),
            sub_domain and value(sub_domain),
        )
        for path, domain, sub_domain in distinct
    }
    return {name: shared[node.path, node.domain, node.sub_domain] for name, node in topology.nodes.items()}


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
