"""NVLink domains that are down, split, unhealthy or short: one problem for each rack."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pipeline.model.host_names import family_of
from pipeline.model.hostlist import compress
from pipeline.model.pools import Pool, grouped
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.text import counted, one_line, quoted, some
from stages.normalize.cabling.likeness import middle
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
    families = grouped((name, f"-{family_of(name)}") for name in rest)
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
            alike.clear()
        return alike.union(filter(self._last_domain, names))

    def _by_rack(self, names: Iterable[str]) -> Iterable[Sequence[str]]:
        """Nodes that never had a domain are taken to share a rack if they share their leaves."""
        domains, homes = self._racks.domains, self._homes
        return inverted(
            {
                name: homes.get(name) or domains.get(name) or self._last_domain(name) or f" {self._leaf(name)}"
                for name in names
            }
        ).values()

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
        remembered = [domains for domains in inverted(homes).values() if len(domains) > 1]
        rest = sorted(self._members.keys() - set[str]().union(*remembered))
        clusters = inverted({domain: found[1] for domain in rest if (found := _CLIQUE(domain))}).values()
        fitting = [one for one in clusters if len(one) > 1 and self._fit_one_rack(one)]
        return [*remembered, *fitting]

    def _fit_one_rack(self, domains: Sequence[str]) -> bool:
        """With no whole rack to compare them with, they may still add up to an NVL72."""
        total = sum(map(self._sizes.__getitem__, domains))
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
