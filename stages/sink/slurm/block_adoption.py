"""What blocks take from the previous ones: names, an order to start from, and nodes that were never placed."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import count

from msgspec.structs import replace

from pipeline.formats.slurm_topology import Unit
from pipeline.model.hostlist import compress, expand
from pipeline.model.matching import match_groups
from pipeline.model.topology import Node, Topology
from stages.sink.slurm.domains import Domain, Domains, merged
from stages.sink.slurm.inputs import Site
from stages.sink.slurm.layout import Block
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, is_loadable_name
from stages.sink.slurm.previous import Previous, followers, is_excluded

_KEPT = "adopted block "
_MOST_RETIRED = 256

# Each with a label and its nodes.
_Groups = Mapping[str, tuple[str, tuple[str, ...]]]


class BlockAdoption:
    def __init__(self, previous: Previous, topology: Topology, site: Site) -> None:
        self.previous, self._topology, self._site = previous, topology, site
        self._units = [*previous.section.blocks, *previous.written.retired]
        # The nodes that stay where the previous file had them.
        self.kept: list[str] = []

    def with_kept_nodes(self, found: Domains, members: Container[str] | None) -> dict[str, Domain]:
        """Nodes that were never placed stay with most of their block, or as a block of their own."""
        domains, topology, previous = dict(found), self._topology, self.previous
        if not (previous.file or previous.written.kept):
            return domains
        lists = {unit.name: self._site.cache(expand)(unit.nodes or "") for unit in previous.section.blocks}
        following = followers(topology, "domain_of")
        block_of = self._unplaced(lists, members)
        block_of |= {host: block_of[one] for host, one in following.items() if one in block_of}
        for block in dict.fromkeys(block_of.values()):
            placed = [topology.nodes[host] for host in lists[block] if self._domain(host) in domains]
            hosts = [h for h, name in block_of.items() if name == block and not (placed and is_excluded(h, topology))]
            self.kept += [host for host in hosts if host not in following]
            name, part = _commonest_domain(placed) if placed else (_KEPT + block, None)
            domains[name] = _with_hosts(domains.get(name) or Domain((), is_kept=True), part, hosts)
        return domains

    def _unplaced(self, lists: dict[str, list[str]], members: Container[str] | None) -> dict[str, str]:
        """The previous block of each node that keeps it."""
        outside = {host: name for name, hosts in reversed(lists.items()) for host in hosts if not self._domain(host)}
        hosts = self.previous.keepable(sorted(outside), self._topology, self._site.slurm_nodes)
        return {host: outside[host] for host in hosts if members is None or host in members}

    def in_order(self, domains: Domains, usual: Sequence[str]) -> list[str]:
        """Domains where they were, and new ones after them in the `usual` order."""
        positions = self._positions({name: (name, domain.hosts) for name, domain in domains.items()})
        return sorted(usual, key=lambda name: positions.get(name, len(self._units)))

    def in_previous_order(self, hosts: Iterable[str]) -> list[str]:
        """So that a domain which is cut anew moves few nodes from one of its blocks to another."""
        where, end = self._position_of, len(self._units)
        return sorted(hosts, key=lambda host: (where.get(host, end), host))

    def named(self, blocks: Sequence[Block], *, only_kept: bool) -> list[Block]:
        """Each block takes the name of the one that held most of its nodes."""
        groups = {
            str(at): (block.group, block.nodes)
            for at, block in enumerate(blocks)
            if block.group and (not only_kept or block.domain.startswith(_KEPT))
        }
        named, taken = list(blocks), set[str]()
        for at, position in self._positions(groups).items():
            name, block = self._units[position].name, blocks[int(at)]
            if name not in taken and self._site.cache(is_loadable_name)(name, MAX_LONG_NAME_LENGTH):
                named[int(at)] = Block(name, block.nodes, block.domain, block.group)
                taken.add(name)
        return named

    def empty_names(self) -> dict[int, str]:
        """By position, so that padding keeps its names too."""
        units = enumerate(self.previous.section.blocks)
        return {at: u.name for at, u in units if not u.nodes and is_loadable_name(u.name, MAX_LONG_NAME_LENGTH)}

    def still_named(self, blocks: Sequence[Block]) -> list[Block]:
        """Slurm does not load a file that lacks a block which a node names, so such a one stays, empty."""
        needed, taken = self._site.named_units, {block.name for block in blocks}
        names = (unit.name for unit in self.previous.section.blocks if needed is None or unit.name in needed)
        return [Block(name) for name in dict.fromkeys(names) if name not in taken]

    def retired(self, blocks: Sequence[Block]) -> tuple[Unit, ...]:
        """The previous blocks that have left with all of their nodes."""
        in_use = {block.name for block in blocks if block.group}
        gone = [unit for unit in self._units if unit.nodes and unit.name not in in_use]
        listed = set[str]().union(*(block.nodes for block in blocks)) if gone else set()
        return tuple(unit for unit in gone if listed.isdisjoint(expand(unit.nodes or "")))[:_MOST_RETIRED]

    @cached_property
    def _position_of(self) -> dict[str, int]:
        hosts_of, positions = self._site.cache(expand), dict[str, int]()
        for position, unit in reversed(list(enumerate(self._units))):
            positions |= dict.fromkeys(hosts_of(unit.nodes or ""), position)
        return positions

    def _positions(self, groups: _Groups) -> dict[str, int]:
        """The previous block of each group."""
        if not self._units:
            return {}
        notes, cache, units = self.previous.section.notes, self._site.cache, self._units
        by_label = {notes.get(unit.name): at for at, unit in reversed(list(enumerate(units)))}
        by_nodes = {unit.nodes: at for at, unit in enumerate(units)}
        # Most groups are as they were. Where Slurm's nodes are pods, which come and go, a block is its machines.
        lists = cache.map(compress, [hosts for _, hosts in groups.values()])
        labels = Counter(label for label, _ in groups.values()) if self._site.machines else Counter()
        found = {
            key: at
            for (key, (label, _)), nodes in zip(groups.items(), lists, strict=True)
            if (at := by_label[label] if labels[label] == 1 and label in by_label else by_nodes.get(nodes)) is not None
        }
        rest = {key: group for key, group in groups.items() if key not in found}
        return found | self._by_overlap(rest, set(found.values()), by_label) if rest else found

    def _by_overlap(self, rest: _Groups, taken: set[int], by_label: Mapping[str | None, int]) -> dict[str, int]:
        """The groups that have changed go to the blocks that are left, by the nodes that they share."""
        notes, hosts_of, units = self.previous.section.notes, self._site.cache(expand), self._units
        free = [at for at, unit in enumerate(units) if at not in taken]
        where = {host: at for at in reversed(free) for host in hosts_of(units[at].nodes or "")}
        shared = Counter((str(where[h]), key) for key, (_, hosts) in rest.items() for h in hosts if h in where)
        for key, (label, _) in rest.items():
            if label in by_label and by_label[label] not in taken:
                shared[str(by_label[label]), key] += 0
        matched = match_groups(shared, is_namesake=lambda at, key: notes.get(units[int(at)].name) == rest[key][0])
        return {key: int(at) for at, key in matched.items()}

    def _domain(self, host: str) -> str:
        return (node.domain or "") if (node := self._topology.nodes.get(host)) else ""


def _commonest_domain(nodes: Iterable[Node]) -> tuple[str, str | None]:
    return Counter((node.domain or "", node.sub_domain) for node in nodes).most_common(1)[0][0]


def _with_hosts(domain: Domain, part: str | None, hosts: Sequence[str]) -> Domain:
    parts = {name: merged([own, hosts]) if name == part else own for name, own in domain.sub_domains.items()}
    return replace(domain, hosts=merged([domain.hosts, hosts]), sub_domains=parts)


def name_the_rest(
    blocks: Sequence[Block],
    numbered: Callable[[int], str],
    empty_names: Mapping[int, str] | None = None,
    numbers: Mapping[str, int] | None = None,
) -> list[Block]:
    """Name the blocks that have no name, or are empty and have lost theirs to a block with nodes.

    A block is numbered by its position, unless `numbers` has its domain.
    """
    taken = {block.name for block in blocks}
    if len(taken) == len(blocks) and "" not in taken:
        return list(blocks)
    in_use = {block.name for block in blocks if block.nodes}
    spare, named = map(numbered, count(1)), list(blocks)
    waiting = [at for at, block in enumerate(blocks) if not block.name or (not block.nodes and block.name in in_use)]

    def usual(at: int) -> str:
        before = (empty_names or {}).get(at, "") if not blocks[at].group else ""
        return before if before not in taken else numbered((numbers or {}).get(blocks[at].domain, at + 1))

    taken.add("")
    for choose in (usual, lambda _: next(name for name in spare if name not in taken)):
        unnamed = []
        for at in waiting:
            if (name := choose(at)) in taken:
                unnamed.append(at)
            else:
                named[at] = replace(blocks[at], name=name)
                taken.add(name)
        waiting = unnamed
    return named
