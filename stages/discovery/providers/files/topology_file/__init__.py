"""Provider `topology-file`: Slurm's topology.conf or topology.yaml. Switches give the fabric, blocks the domains."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline.clients.slurm_conf import read_includes
from pipeline.errors import InputError
from pipeline.formats.encoding import decode_text
from pipeline.formats.slurm_topology import Section, is_shown, read_sections, read_shown
from pipeline.model.facet import Value
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Identity, Inventory
from pipeline.text import quoted, some
from stages.discovery.providers.files.base import FileProvider, PathParams
from stages.discovery.providers.files.topology_file.places import Places, places_in

_CONF_LINE = re.compile(r"^[ \t]*+(?:SwitchName|BlockName|BlockSizes|RingName)\b", re.MULTILINE | re.IGNORECASE).search
_YAML_ITEM = re.compile(r"^[ \t]*+[-\[]", re.MULTILINE).search


class TopologyFileParams(PathParams, frozen=True):
    # One of the topologies in a topology.yaml. By default all are read.
    topology: str = ""


class TopologyFileProvider(FileProvider[TopologyFileParams]):
    async def read(self) -> bytes:
        return await read_includes(await super().read(), self.file.path or Path(self.file.name))

    def findings(self, data: bytes, inventory: Inventory | None) -> Findings:
        name = self.file.name
        try:
            found = places_in(sections := self._chosen(sections_of(data, name)))
        except InputError as error:
            raise InputError(str(error) if str(error).startswith(name) else f"{name}: {error}") from error
        if (other := next((one.other for one in sections if one.other), "")) and not (found.paths or found.blocks):
            raise InputError(f"{name} describes a {other}, which has no switches or blocks for topocast to read")
        if not found.listed:
            raise InputError(f"{name} puts no node on a switch or in a block")
        return _findings(found, inventory or Inventory.of({node: Identity(node) for node in sorted(found.listed)}))

    def _chosen(self, sections: list[Section]) -> Sequence[Section]:
        if not (wanted := self.params.topology):
            return sections
        if chosen := [section for section in sections if section.name == wanted]:
            return chosen
        raise InputError(f"there is no topology {quoted(wanted)}; it has {some([one.name for one in sections])}")


def sections_of(data: bytes, name: str) -> list[Section]:
    """The file's topologies, the default first. The syntax is told by content, since a copy may have any name."""
    text = decode_text(data, name).replace("\xa0", " ")
    if is_shown(text):
        return [read_shown(text)]
    sections = read_sections(text, is_yaml=not _CONF_LINE(text) and bool(_YAML_ITEM(text)))
    return sorted(sections, key=lambda section: not section.cluster_default)


def _findings(found: Places, inventory: Inventory) -> Findings:
    nodes = match_names(found.listed, inventory.members).nodes

    def by_node(values: Mapping[str, Value]) -> dict[str, Value]:
        return {nodes[name]: value for name, value in values.items() if name in nodes}

    listed = set(nodes.values())
    why = dict.fromkeys(inventory.members, "the topology file does not list it")
    why |= dict.fromkeys(listed, "the topology file puts it on no switch")
    paths = by_node(found.paths)
    domains = {node: block for node, (block,) in by_node(found.blocks).items()}
    return Findings(
        Fabric(
            paths,
            reasons={node: reason for node, reason in why.items() if node not in paths},
            groups=found.groups,
            problems=found.problems,
            answered=listed,
        ),
        Domains(domains, answered=listed, is_nominal=True),
        inventory,
        no_topology=found.has_no_topology,
    )
