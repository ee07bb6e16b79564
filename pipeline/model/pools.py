"""Pools: the nodes that are built alike, as the config names them or as their GPUs show."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

PRODUCT_LABEL = "nvidia.com/gpu.product"
# The kind of a Node's GPUs until its product label is there.
UNNAMED_GPU = "gpu"


class Pool(Struct, frozen=True):
    name: str
    nodes: frozenset[str] = frozenset()
    # The nodes of a whole NVLink domain, and 0 if they have none. `None` unless the config gives it.
    domain_size: int | None = None

    def has_domains(self, by_gpu: Mapping[str, frozenset[str]]) -> bool | None:
        """Whether its nodes are meant to be in NVLink domains. `None` if neither the config nor their GPUs tell."""
        if self.domain_size is not None:
            return self.domain_size > 0
        racked = [nodes for kind, nodes in by_gpu.items() if is_rack_scale(kind)]
        return True if self.nodes and any(self.nodes is nodes or self.nodes <= nodes for nodes in racked) else None

    @property
    def is_vague(self) -> bool:
        """Whether its nodes are only known to have some GPU."""
        return self.name == UNNAMED_GPU and self.domain_size is None


def is_rack_scale(product: str) -> bool:
    """These GPUs come only in racks that are one domain."""
    return bool(re.search(r"GB[23]00", product, re.IGNORECASE))


def grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, frozenset[str]]:
    """From each node with its group to the nodes of each group. An empty name is no group."""
    groups: dict[str, list[str]] = {}
    for node, group in pairs:
        groups.setdefault(group, []).append(node)
    return {group: frozenset(nodes) for group, nodes in sorted(groups.items()) if group}


def resolved(configured: Iterable[Pool], by_gpu: Mapping[str, frozenset[str]]) -> tuple[Pool, ...]:
    """A node is in the first configured pool that selects it, or else in that of its GPUs."""
    pools: dict[str, Pool] = {}
    taken = frozenset[str]()
    for pool in configured:
        pools[pool.name] = replace(pool, nodes=pool.nodes - taken)
        taken |= pool.nodes
    for name, nodes in by_gpu.items():
        if rest := nodes - taken if taken else nodes:
            own = name
            while own in pools:
                own += "-other"
            pools[own] = Pool(own, rest)
    return tuple(pools.values())
