"""Provider `infiniband-file`: saved output of `ibnetdiscover`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.components import Provider, ProviderContext
from pipeline.findings import Findings
from pipeline.host_names import distinct_hosts
from pipeline.inventory import Identity, Inventory
from pipeline.reading.params import Params
from pipeline.supervision import compute
from stages.discovery.providers.infiniband.adapters import cabling_of
from stages.discovery.providers.infiniband.capture import MAX_CAPTURE_BYTES, parse_capture

# A host with one adapter takes about this much of a capture.
_BYTES_PER_NODE = 300


class CaptureParams(Params, frozen=True):
    path: str


class CaptureProvider(Provider[CaptureParams]):
    lists_nodes = True

    def __init__(self, params: CaptureParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._file = context.files.input(params.path)

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self._file.path)})] if self._file.path else []

    async def discover(self, inventory: Inventory | None) -> Findings:
        data = await self._file.read(MAX_CAPTURE_BYTES)

        def read() -> Findings:
            cabling = cabling_of(parse_capture(data, self._file.name), inventory.members if inventory else ())
            names = () if inventory else distinct_hosts(set[str]().union(*cabling.hosts.values()))
            return Findings(cabling, inventory=inventory or Inventory.of({name: Identity(name) for name in names}))

        return await compute(read, size=len(data) // _BYTES_PER_NODE)
