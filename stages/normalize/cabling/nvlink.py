"""NVLink domains that are down, split, unhealthy or short: one problem for each rack."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from pipeline.model.host_names import family_of, lettered
from pipeline.model.hostlist import compress
from pipeline.model.pools import Pool, grouped
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.text import counted, one_line, quoted, some
from stages.normalize.cabling.likeness import middle, natural
from stages.normalize.cabling.racks import Racks
from stages.normalize.tiers.graph import inverted

# A cluster's UUID and a clique. The cliques of one rack share the UUID.
_CLIQUE = re.compile(r"(.+)\.[0-9]+").fullmatch
_NVL72_TRAYS = 18
_SPELT_OUT = 4


def nvlink_problems(topology: Topology, racks: Racks, homes: Mapping[str, str]) -> Iterator[Problem]:
    """`homes` is empty if nothing is remembered."""
    for pool in _pools(topology) if topology.seen_domains else ():
        if pool.domain_size != 0:
            yield from _PoolCheck(topology, racks, homes, pool).problems()


def _pools(topology: Topology) -> list[Pool]:
    """Nodes whose GPUs nobody lists can be told apart only by their names. Such a pool has no name."""
    if sum(len(pool.nodes) for pool in topology.pools) == len(topology.machines) > 0:
        return [*topology.pools]
    rest = (topology.nodes.keys() | topology.unplaced.keys()).difference(*(pool.nodes for pool in topology.pools))
    own = {name: family_of(name) for name in rest}
    racks = lettered(set(own.values()))
    families = grouped((name, f"-{racks.get(family, family)}") for name, family in own.items())
    return [*topology.pools, *(Pool("", nodes) for nodes in families.values())]


def _hosts(names: Collection[str]) -> str:
    return some(sorted(names)) if len(names) <= _SPELT_OUT else one_line(compress(names))[:200]


class _PoolCheck:
    def __init__(self, topology: Topology, racks: Racks, homes: Mapping[str, str], pool: Pool) -> None:
        self._topology, self._racks, self._homes, self._pool = topology, racks, homes, pool
        self._is_certain = bool(topology.has_domains(pool))
        self._nodes = pool.nodes if self._is_certain or not racks.nominal else pool.nodes - racks.nominal
        self._members = {domain: names for domain, names in racks.members.items() if names[0] in self._nodes}
        # A node that is down keeps its place, and so still counts for the size of its domain.
        self._absent = sorted(self._nodes.difference(racks.domains))
        self._sizes = Counter({domain: len(names) for domain, names in self._members.items()})
        self._sizes.update(filter(None, map(self._last_domain, self._absent)))
        sizes = sorted((self._sizes[domain] for domain in self._members), reverse=True)
        self._size = pool.domain_size or (sizes[(len(sizes) - 1) // 10] if sizes else 0)

    def problems(self) -> Iterator[Problem]:
        racks, topology = self._racks, self._topology
        # A provider tells of a node whose own GPUs disagree.
        told = {
            name
            for seen in topology.seen_domains
            for one in seen.problems
            if one.kind == "split-domain"
            for name in one.nodes
        }
        expected = self._meant_to_have_domains(
            name for name in self._absent if name not in told and (name in racks.lacking or name in racks.unhealthy)
        )
        sick = [
            name for name in sorted(self._nodes & racks.unhealthy.keys()) if name in racks.domains or name in expected
        ]
        yield from map(self._unhealthy, self._by_rack(sick))
        yield from map(self._without_domain, self._by_rack(sorted(expected.difference(sick))))
        split = self._splits()
        yield from map(self._split, split)
        yield from self._short(self._members.keys() - set[str]().union(*split))

    def _last_domain(self, name: str) -> str | None:
        node = None if name in self._topology.corrections else self._topology.nodes.get(name)
        return self._homes.get(name) or (node.domain if node else None)

    def _leaf(self, name: str) -> str:
        node = self._topology.nodes.get(name)
        return node.path[0] if node and node.path else ""

    def _leaves(self, domain: str) -> set[str]:
        return set(map(self._leaf, self._members[domain]))

    @cached_property
    def _on_leaf(self) -> Counter[str]:
        """How many of the pool's nodes each group of leaves has."""
        return Counter(filter(None, map(self._leaf, self._nodes)))

    def _meant_to_have_domains(self, names: Iterable[str]) -> set[str]:
        if self._is_certain or not (names := [*names]):
            return set(names)
        links, roster = self._topology.links, self._topology.roster
        counts = [len(links.get(name, ())) for members in self._members.values() for name in members]
        if not counts or (not self._pool.name and roster and (roster.with_gpus or any(roster.machines.values()))):
            return {name for name in names if self._last_domain(name)}
        # A count of GPUs or a name may be all that the pool has in common. Other machines have other adapters too.
        least, most = middle(counts) / 2, max(counts)
        alike = {name for name in names if not links.get(name) or least <= len(links[name]) <= most}
        if not self._pool.name and len(alike) > len(counts):
            alike = self._built_as_racks(alike, middle(counts))
        return alike.union(filter(self._last_domain, names))

    def _built_as_racks(self, names: Iterable[str], links: int) -> set[str]:
        """Those that have a tray's links, and fill their leaves with whole NVL72s just as the working racks do."""
        usual = {self._on_leaf[leaf] for domain in self._members for leaf in self._leaves(domain)}
        usual = {count for count in usual if count and not count % _NVL72_TRAYS}
        trays = {name: self._leaf(name) for name in names if len(self._topology.links.get(name, ())) == links}
        return {
            name
            for leaf, own in inverted(trays).items()
            if self._size == _NVL72_TRAYS and self._on_leaf[leaf] in usual and len(own) * 2 > self._on_leaf[leaf]
            for name in own
        }

    def _by_rack(self, names: Iterable[str]) -> Iterable[Sequence[str]]:
        """Nodes that never had a domain are taken to share a rack if they share their leaves."""
        domains, homes = self._racks.domains, self._homes
        racks = {name: homes.get(name) or domains.get(name) or self._last_domain(name) for name in names}
        by_leaf = inverted({name: self._leaf(name) for name, rack in racks.items() if not rack})
        known = inverted({name: rack for name, rack in racks.items() if rack})
        return sorted([*known.values(), *(self._across_leaves(by_leaf) if by_leaf else ())])

    def _across_leaves(self, by_leaf: Mapping[str, list[str]]) -> Iterator[list[str]]:
        """A rack may span groups of leaves. Nodes that no domain on their leaves lacks join up to a rack's size."""
        whole = self._pool.domain_size or max(self._size, _NVL72_TRAYS)
        with_room = {leaf for domain in self._members if self._sizes[domain] < whole for leaf in self._leaves(domain)}
        rack: list[str] = []
        for leaf, names in sorted(by_leaf.items(), key=lambda pair: natural(pair[1][0])):
            if leaf in with_room:
                yield names
                continue
            if rack and len(rack) + len(names) > self._size:
                yield sorted(rack)
                rack = []
            rack += names
        if rack:
            yield sorted(rack)

    def _unhealthy(self, names: Sequence[str]) -> Problem:
        said = "; ".join(quoted(text, 200) for text in [*dict.fromkeys(map(self._racks.unhealthy.get, names))][:3])
        message = f"{_hosts(names)}: a GPU's NVLink is unhealthy, and nvidia-smi said {said}. {_advice(names)}"
        return Problem("nvlink-unhealthy", message, tuple(names))

    def _without_domain(self, names: Sequence[str]) -> Problem:
        if last := self._last_domain(names[0]):
            why = f"after being in {last}"
        else:
            why = f"though pool {self._pool.name} has domains" if self._pool.name else "though like nodes have one"
        message = f"{_hosts(names)}: up and in no NVLink domain, {why}. {_advice(names)}"
        return Problem("no-nvlink", one_line(message), tuple(names))

    def _splits(self) -> list[list[str]]:
        """The domains of each rack that has several. With no memory, those are cliques that add up to one domain."""
        homes = {domain: self._homes.get(names[0], domain) for domain, names in self._members.items()}
        splits = [domains for domains in inverted(homes).values() if len(domains) > 1]
        rest = sorted(self._members.keys() - set[str]().union(*splits))
        clusters = inverted({domain: found[1] for domain in rest if (found := _CLIQUE(domain))}).values()
        for cliques in (one for one in clusters if len(one) > 1):
            splits += [cliques] if self._fit_one_rack(cliques) else self._sharing_leaves(cliques)
        return splits

    def _sharing_leaves(self, cliques: Sequence[str]) -> list[list[str]]:
        """Racks may share a UUID. If each has leaves to itself, cliques that fill one rack's leaves are that rack."""
        short = {domain: frozenset(self._leaves(domain)) for domain in cliques if self._sizes[domain] < self._size}
        if len(short) < 2 or max(self._on_leaf.values(), default=0) != self._size:
            return []

        def is_one_racks(leaves: Collection[str]) -> bool:
            return "" not in leaves and sum(self._on_leaf[leaf] for leaf in leaves) == self._size

        if not any(is_one_racks(self._leaves(one)) for one in self._members if self._sizes[one] == self._size):
            return []
        return [pieces for leaves, pieces in inverted(short).items() if len(pieces) > 1 and is_one_racks(leaves)]

    def _fit_one_rack(self, domains: Sequence[str]) -> bool:
        """With no whole rack to compare them with, they may still add up to an NVL72."""
        total = sum(map(self._sizes.__getitem__, domains))
        if len(domains) == len(self._members):
            # No other rack shows that a UUID is one rack's, so cliques on leaves of their own are small racks.
            leaves = [leaf for domain in domains for leaf in self._leaves(domain)]
            if len(leaves) == len(set(leaves)):
                return False
        return total <= self._size or (total == _NVL72_TRAYS and not self._pool.domain_size)

    def _split(self, domains: Sequence[str]) -> Problem:
        names = sorted(name for domain in domains for name in self._members[domain])
        pieces = some([f"{_hosts(self._members[domain])} in {domain}" for domain in domains], 4)
        message = (
            f"one NVLink domain has split into {len(domains)}: {pieces}. Check the rack's switch trays and partitions"
        )
        return Problem("split-domain", message, tuple(names))

    def _short(self, domains: Iterable[str]) -> Iterator[Problem]:
        """A node nearby that never told its domain may be the one that is missing."""
        overridden = self._topology.corrections
        homeless = Counter(
            "" if name in overridden else self._leaf(name) for name in self._absent if not self._last_domain(name)
        )
        for domain in sorted(domains):
            names, size = self._members[domain], self._sizes[domain]
            if size < self._size and size + sum(homeless[leaf] for leaf in {"", *map(self._leaf, names)}) < self._size:
                message = (
                    f"NVLink domain {domain} has {counted(size, 'node')}, where a whole one has {self._size}: "
                    f"{_hosts(names)}. Its rack may be half built"
                )
                yield Problem("short-domain", one_line(message), tuple(names), severity="note")


def _advice(names: Sequence[str]) -> str:
    where = "the tray" if len(names) == 1 else "the rack's switch trays and fabric manager"
    return f"Check {where}, and the section Fabric of nvidia-smi -q"
