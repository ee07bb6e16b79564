"""Provider `lldp-sim`: saved output of `lldpctl`, of one node or, with pdsh's labels, of many."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError, UpstreamError
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Identity, Inventory
from pipeline.reading.encoding import decode_text
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.fabrics.lldp.neighbours import Neighbour, parse_neighbours
from stages.discovery.providers.fabrics.lldp.selection import LldpParams, Selection

MAX_FILE_BYTES = 256 << 20

_LABELLED = re.compile(r"^[ \t]*+([A-Za-z0-9_][A-Za-z0-9_.+-]{0,252}+):(?:[ \t](.*)|$)", re.MULTILINE)
_UNLABELLED = re.compile(r"^[ \t]*+\{", re.MULTILINE)
_BYTES_PER_NODE = 300


class SimParams(LldpParams, frozen=True):
    lldp_file_name: str


class SimProvider(Provider[SimParams]):
    lists_nodes = True

    def __init__(self, params: SimParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._selection = Selection(params)
        self._file = context.files.input(params.lldp_file_name)

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self._file.path)})] if self._file.path else []

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        data = await self._file.read(MAX_FILE_BYTES)
        size = len(data) // _BYTES_PER_NODE + (len(inventory.members) if inventory else 0)
        try:
            return await compute(lambda: self._read(data, inventory), size=size)
        except UpstreamError as error:
            raise InputError(f"{self._file.name}: {error}") from error

    def _read(self, data: bytes, inventory: Inventory | None) -> Findings:
        text = decode_text(data, self._file.name, errors="replace")
        answers: dict[str, Sequence[Neighbour] | str]
        if _UNLABELLED.search(text) or not (hosts := _by_host(text)):
            neighbours = parse_neighbours(text)
            if not inventory:
                raise UpstreamError("this is one node's view and names no node; list them under nodes")
            answers = dict.fromkeys(inventory.members, neighbours)
        else:
            inventory = inventory or Inventory.of({host: Identity(host) for host in sorted(hosts)})
            answers = dict.fromkeys(inventory.members, f"{self._file.name} has no output from this node")
            answers |= {node: hosts[host] for host, node in match_names(hosts, inventory.names).nodes.items()}
        return replace(self._selection.findings(answers), inventory=inventory)


def _by_host(text: str) -> dict[str, Sequence[Neighbour] | str]:
    lines: dict[str, list[str]] = {}
    for host, line in _LABELLED.findall(text):
        lines.setdefault(host, []).append(line)
    hosts: dict[str, Sequence[Neighbour] | str] = {}
    for host, own in lines.items():
        output = "\n".join(own)
        try:
            hosts[host] = parse_neighbours(output)
        except UpstreamError as error:
            # An error message costs only its host. A document that breaks off means that the file was cut.
            if _UNLABELLED.search(output):
                raise UpstreamError(f"{host}: {error}") from error
            hosts[host] = str(error)
    return hosts
