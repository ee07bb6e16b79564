"""Provider `lldp-sim`: saved output of `lldpctl`, of one node or, with pdsh's labels, of many."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from pipeline.errors import InputError, UpstreamError
from pipeline.formats.encoding import decode_text
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.host_names import match_names
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.fabrics.lldp.neighbours import Neighbour
from stages.discovery.providers.fabrics.lldp.saved import Sweep, read_saved
from stages.discovery.providers.fabrics.lldp.selection import LldpParams, Selection

MAX_FILE_BYTES = 256 << 20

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
        saved = read_saved(decode_text(data, self._file.name))
        answers: dict[str, Sequence[Neighbour] | str]
        partial = ""
        if isinstance(saved, Sweep):
            hosts, partial = saved.hosts, saved.partial and f"{self._file.name} is cut off: {saved.partial}"
            inventory = inventory or Inventory.of({host: Identity(host) for host in sorted(hosts)})
            matches = match_names(hosts, inventory.names)
            answers = dict.fromkeys(inventory.members, f"{self._file.name} has no output from this node")
            answers.update(matches.ambiguous)
            answers |= {node: hosts[host] for host, node in sorted(matches.nodes.items())}
        elif inventory:
            answers = dict.fromkeys(inventory.members, saved)
        else:
            raise UpstreamError(
                "this is one node's view and names no node; list them under nodes, "
                "or save every node's with: pdsh -w HOSTS lldpctl -f json"
            )
        return replace(self._selection.findings(answers, inventory, partial), inventory=inventory)
