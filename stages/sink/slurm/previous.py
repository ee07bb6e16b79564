"""The previous file. It gives names, breaks ties and supplies what topocast does not know, but decides no size."""

from collections.abc import Container, Iterable, Mapping, Sequence

from msgspec import Struct

from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.formats.slurm_topology import Section, Unit, read_sections
from pipeline.model.hostlist import count, expand
from pipeline.model.topology import Topology, is_host_name
from pipeline.text import quoted
from stages.sink.slurm.cache import NO_CACHE, RenderCache
from stages.sink.slurm.text import has_banner, is_ours, kept_in

_MAX_LISTED_NODES = 5_000_000


class UnsupportedError(InputError):
    """Slurm would load the file, but topocast cannot keep what it says."""


class Written(Struct, frozen=True, omit_defaults=True):
    """One topology as a sink wrote it, with what its text does not tell."""

    # Its notes have the ID of each switch with an adopted name, and the domain of each block.
    section: Section
    # The nodes that come from an adopted file, and that topocast has never placed.
    kept: str = ""
    # The switches that an adopted file put where they are.
    grafted: tuple[str, ...] = ()
    # Blocks whose nodes have all left. They get their names back if they return.
    retired: tuple[Unit, ...] = ()


class File(Struct, frozen=True):
    """A topology file as it was found."""

    sections: Sequence[Section] = ()
    is_yaml: bool = False
    is_ours: bool = False
    # Whether topocast or Topograph wrote it.
    is_generated: bool = False
    # The nodes that our own file says it has kept from an earlier one.
    kept: str = ""

    @classmethod
    def read(cls, content: bytes, *, is_yaml: bool, own: Container[str], cache: RenderCache = NO_CACHE) -> "File":
        """Raises `InputError`. In a topology.yaml, only the `own` topologies have to make sense to topocast."""
        text = decode_text(content, "the file")
        sections = read_sections(text, is_yaml=is_yaml, each=cache.map, own=own) if text.strip() else []
        units = [unit for one in sections if one.name in own or not is_yaml for unit in (*one.switches, *one.blocks)]
        if not is_yaml and sections and sections[0].other:
            raise UnsupportedError("it holds rings, which topology.conf cannot have beside a tree or blocks")
        if sum(cache.map(_listed, units)) > _MAX_LISTED_NODES:
            raise InputError(f"it lists over {_MAX_LISTED_NODES:,} nodes")
        return cls(sections, is_yaml, is_ours(content), has_banner(content), kept_in(text))


def _listed(unit: Unit) -> int:
    if "{" in (unit.nodes or ""):
        raise UnsupportedError(f"{unit.name} has the nodes {quoted(unit.nodes)}, which only Slurm can list by name")
    return count(unit.nodes or "") + count(unit.children or "")


class Previous(Struct, frozen=True):
    """What one topology was before: as the sink remembers it, or else as a file has it."""

    written: Written = Written(Section(""))
    # The file that it was found in, unless it is remembered.
    file: File | None = None

    @classmethod
    def of(cls, name: str, kind: str, remembered: Mapping[str, Written], file: File) -> "Previous":
        """`kind` is `switches` or `blocks`. A new topology takes its names from the first of that kind."""
        known = [cls(one) for one in remembered.values()]
        found = [cls(Written(one), file) for one in file.sections if one.name not in remembered]
        alike = [one for one in (*known, *found) if getattr(one.section, kind)]
        return next((one for one in alike if one.section.name == name), alike[0] if alike else cls())

    @property
    def section(self) -> Section:
        return self.written.section

    @property
    def is_foreign(self) -> bool:
        return bool(self.file and not self.file.is_ours)

    def keepable(self, hosts: Iterable[str], topology: Topology, slurm_nodes: Container[str] | None) -> list[str]:
        """Those of its unplaced nodes that keep their place. In our own file the rest were placed, and have left."""
        if slurm_nodes is not None:
            hosts = filter(slurm_nodes.__contains__, hosts)
        if not self.file:
            return list(filter(frozenset(expand(self.written.kept)).__contains__, hosts))
        if self.file.is_ours and slurm_nodes is None:
            kept = frozenset(expand(self.file.kept))
            hosts = (host for host in hosts if host in kept or host in topology.unplaced)
        return list(filter(is_host_name, hosts))


def aliases_in(written: Mapping[str, Written]) -> dict[str, str]:
    """By ID, the names that switches have from an adopted file."""
    trees = [one.section for one in written.values() if one.section.switches]
    return {switch: name for section in reversed(trees) for name, switch in section.notes.items() if name != switch}


def is_excluded(host: str, topology: Topology) -> bool:
    return host in topology.corrections and topology.corrections[host].excluded


def followers(topology: Topology, key: str) -> dict[str, str]:
    """For each node that an override puts beside another with `leaf_of` or `domain_of`, that other."""
    return {
        host: other
        for host, correction in topology.corrections.items()
        for override in correction.overrides
        if (other := getattr(override, key))
    }
