"""Providers `infiniband-file` and `infiniband-sim`: saved output of `ibnetdiscover` or another InfiniBand tool."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from pipeline.model.cabling import Cabling
from pipeline.model.facet import FABRIC, FacetName
from pipeline.model.findings import Findings
from pipeline.model.host_names import distinct_hosts
from pipeline.model.inventory import Identity, Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute
from stages.discovery.providers.fabrics.infiniband.capture import MAX_CAPTURE_BYTES, read_capture
from stages.discovery.providers.fabrics.infiniband.options import FabricOptions, ScanReader
from stages.discovery.providers.fabrics.infiniband.scan import merge_scans

P = TypeVar("P", bound=FabricOptions)


class CaptureParams(FabricOptions, frozen=True):
    path: str | Annotated[tuple[str, ...], Meta(min_length=1, max_length=64)]


class SimParams(FabricOptions, frozen=True):
    ibnetdiscover_file_name: str


class _FileProvider(Provider[P]):
    lists_nodes = True

    def __init__(self, params: P, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._files = [context.files.input(name) for name in dict.fromkeys(self.file_names())]
        self._reader = ScanReader(params, context)

    @abstractmethod
    def file_names(self) -> Sequence[str]: ...

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [*(("file", {"path": str(file.path)}) for file in self._files if file.path), *self._reader.sources()]

    def offered_facets(self) -> Collection[FacetName]:
        return [FABRIC]

    async def discover(self, inventory: Inventory | None) -> Findings:
        scans = [await read_capture(await file.read(MAX_CAPTURE_BYTES), file.name) for file in self._files]
        size = sum(scan.size() for scan in scans)
        scan = await compute(lambda: merge_scans(scans), size=size)
        cabling = await self._reader.cabling(scan, inventory.names if inventory else ())
        return Findings(cabling, inventory=inventory or await compute(lambda: _named_hosts(cabling), size=size))


class CaptureProvider(_FileProvider[CaptureParams]):
    def file_names(self) -> Sequence[str]:
        return [self.params.path] if isinstance(self.params.path, str) else self.params.path


class SimProvider(_FileProvider[SimParams]):
    def file_names(self) -> Sequence[str]:
        return [self.params.ibnetdiscover_file_name]


def _named_hosts(cabling: Cabling) -> Inventory:
    names = distinct_hosts(set(cabling.pins).union(*cabling.hosts.values()))
    return Inventory.of({name: Identity(name) for name in names})
