"""The levels that each pool has, whatever its worst node lacks. Pure."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from pipeline.mappings import differing, updated
from pipeline.model.pools import Pool
from pipeline.model.topology import Topology
from stages.sink.kubernetes.levels import Labelling, LabelSets, are_few
from stages.sink.kubernetes.selection import Group


class PoolLevels(Struct, frozen=True):
    # Empty for the nodes whose kind nobody knows.
    name: str
    labelling: Labelling
    keys: frozenset[str]
    # Its key for NVLink domains, if that is one of them.
    domain: str
    # The keys that will do for all of it. They are fewer if it seems to hold machines of several kinds.
    common: frozenset[str]

    def levels(self) -> list[str]:
        return self.labelling.ordered(self.keys)

    def is_served_by(self, levels: Sequence[str]) -> bool:
        """Whether its nodes have all of these levels, and a job can ask for one of its domains."""
        keys = set(self.labelling.sets.known(levels))
        return keys <= self.keys and (not self.domain or self.domain in keys)


class PoolSplitter:
    """Splits a labelling by pool. While the pools stay the same, only the groups that changed are looked at."""

    def __init__(self, only: str = "") -> None:
        self._only = only
        self._pools: Sequence[Pool] | None = None
        self._pool_of: dict[str, str] = {}
        self._whole = Labelling(LabelSets({}, (), ()), {})
        self._parts: dict[str, Labelling] = {}

    def pools(self, whole: Labelling, topology: Topology, *, finds_domains: bool) -> list[PoolLevels]:
        """Those that have a labelled node. With `only`, that one alone."""
        pools = {pool.name: pool for pool in topology.pools if self._is_apart(pool)}
        parts = {name: part for name, part in self._split(whole, [*pools.values()]).items() if part.sets.labels}
        if self._only:
            parts = {name: part for name, part in parts.items() if name == self._only}
        # A tray whose driver never started has no product label either.
        elif "" in parts and are_few(parts[""].count(), whole.count()):
            del parts[""]
        return [
            _levels_of(name, part, topology.has_domains(pools[name]) if name else None, finds_domains=finds_domains)
            for name, part in sorted(parts.items())
        ]

    def _is_apart(self, pool: Pool) -> bool:
        return not pool.is_vague or pool.name == self._only

    def _split(self, whole: Labelling, pools: Sequence[Pool]) -> Mapping[str, Labelling]:
        if pools != self._pools:
            self._pools, self._parts, self._whole = pools, {}, Labelling(whole.sets, {})
            self._pool_of = {node: pool.name for pool in pools for node in pool.nodes}
        changed = differing(self._whole.nodes, whole.nodes)
        rows: dict[str, dict[Group, list[str]]] = {name: {} for name in self._parts}
        for group in changed:
            for node in whole.nodes.get(group, ()):
                rows.setdefault(self._pool_of.get(node, ""), {}).setdefault(group, []).append(node)
        for name, groups in rows.items():
            old = self._parts.get(name)
            nodes: Mapping[Group, Sequence[str]] = updated(old.nodes if old else {}, dict.fromkeys(changed) | groups)
            is_same = old and (nodes is old.nodes or nodes.keys() == old.sets.groups)
            self._parts[name] = Labelling(old.sets if old and is_same else whole.sets.within(nodes), nodes)
        self._whole = whole
        return self._parts


def _levels_of(name: str, part: Labelling, is_meant: bool | None, *, finds_domains: bool) -> PoolLevels:
    tiers, domains, total = part.usual_tiers(), part.usual_domains(), part.count()
    count = part.count(domains[0])
    if is_meant is None:
        has_domains = 10 * count >= total
        is_mixed = not are_few(total - count, total) and (2 * count < total or part.sets.has_leaf_without(domains[0]))
    else:
        has_domains, is_mixed = is_meant and (count > 0 or finds_domains), False
    keys = tiers.union(domains) if has_domains else tiers
    return PoolLevels(name, part, keys, domains[0] * has_domains, tiers if is_mixed else keys)


def shared_keys(pools: Sequence[PoolLevels], topology: Topology) -> frozenset[str]:
    """The keys that all pools have. A configured pool without domains counts while it is scaled to zero."""
    keys = frozenset.intersection(*(pool.common for pool in pools))
    tiers = keys.intersection(pools[0].labelling.sets.tiers)
    return tiers if tiers and any(pool.domain_size == 0 and not pool.nodes for pool in topology.pools) else keys
