"""Reads the file that a sink finds when it has no memory, and keeps the blocks of nodes that were never placed."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.formats.slurm_topology import Section, read_sections
from pipeline.model.hostlist import compress, count, expand
from pipeline.model.topology import Topology, is_host_name
from stages.sink.slurm.domains import Domain, merged
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, is_safe
from stages.sink.slurm.numbering import KeptBlock, Numbering, Slot
from stages.sink.slurm.text import is_ours, kept_in

_MAX_LISTED_NODES = 5_000_000


class ExistingFile(Struct, frozen=True):
    sections: Mapping[str, Section] = {}
    # Whether topocast wrote it.
    is_ours: bool = False
    # The nodes that our own file says it has kept from an earlier one.
    kept: frozenset[str] = frozenset()

    def keepable(self, hosts: Sequence[str], topology: Topology, slurm_nodes: Container[str] | None) -> list[str]:
        """Those that may still exist. In a file of ours, any other node was placed once and has since left."""
        if self.is_ours and slurm_nodes is None:
            hosts = [host for host in hosts if host in self.kept or host in topology.unplaced]
        return list(filter(is_host_name, hosts))


def read_existing(content: bytes, *, is_yaml: bool) -> ExistingFile:
    """Raises `InputError`."""
    text = decode_text(content, "the file")
    sections = read_sections(text, is_yaml=is_yaml) if text.strip() else []
    units = [unit for section in sections for unit in (*section.switches, *section.blocks)]
    if sum(count(unit.nodes or "") + count(unit.children or "") for unit in units) > _MAX_LISTED_NODES:
        raise InputError(f"it lists over {_MAX_LISTED_NODES:,} nodes")
    return ExistingFile({one.name: one for one in sections}, is_ours(content), frozenset(expand(kept_in(text))))


def numbering_in(section: Section) -> Numbering | None:
    """A block whose name is used twice, or is no plain word, keeps only its position."""
    slots, names = [], set[str]()
    for unit in section.blocks:
        name = unit.name if unit.name not in names and is_safe(unit.name, MAX_LONG_NAME_LENGTH) else ""
        names.add(name)
        slots.append(Slot(name, "", section.notes.get(unit.name, ""), compress(expand(unit.nodes or ""))))
    return Numbering(section.sizes[0] if section.sizes else 0, tuple(slots)) if slots else None


def never_placed(
    slots: Sequence[Slot], topology: Topology, keepable: Callable[[list[str]], list[str]]
) -> list[KeptBlock]:
    kept, seen = [], set[str]()
    for number, slot in enumerate(slots):
        hosts = [host for host in expand(slot.hosts) if host not in seen]
        seen.update(hosts)
        placed = {host for host in hosts if _domain(host, topology)}
        if others := keepable([host for host in hosts if host not in placed]):
            kept.append(KeptBlock(slot.name or str(number), compress(others), compress(placed)))
    return kept


def keep_blocks(
    domains: dict[str, Domain], kept: Sequence[KeptBlock], topology: Topology, slurm_nodes: Container[str] | None
) -> tuple[KeptBlock, ...]:
    """Add the kept nodes to `domains`, and return those that are still kept."""
    remaining = []
    for block in kept:
        listed = expand(block.hosts)
        neighbours = [host for host in (*expand(block.neighbours), *listed) if _domain(host, topology)]
        votes = Counter(name for host in neighbours if (name := _domain(host, topology)) in domains)
        hosts = [
            host
            for host in listed
            if not _domain(host, topology)
            and (slurm_nodes is None or host in slurm_nodes)
            and not (votes and is_excluded(host, topology))
        ]
        if not hosts:
            continue
        remaining.append(KeptBlock(block.name, compress(hosts), compress(neighbours)))
        if votes:
            name = votes.most_common(1)[0][0]
            domain = domains[name]
            parts = Counter(topology.nodes[host].sub_domain for host in neighbours if _domain(host, topology) == name)
            if (part := parts.most_common(1)[0][0] or "") in domain.sub_domains:
                joined = {**domain.sub_domains, part: merged([domain.sub_domains[part], hosts])}
                domain = replace(domain, sub_domains=joined)
            domains[name] = replace(domain, hosts=merged([domain.hosts, hosts]))
        else:
            domains[kept_domain(block.name)] = Domain(merged([hosts]), is_kept=True)
    return tuple(remaining)


def kept_domain(block: str) -> str:
    return f"adopted block {block}"


def is_excluded(host: str, topology: Topology) -> bool:
    return host in topology.corrections and topology.corrections[host].excluded


def _domain(host: str, topology: Topology) -> str:
    return (node.domain or "") if (node := topology.nodes.get(host)) else ""
