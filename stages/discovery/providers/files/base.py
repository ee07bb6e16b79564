"""The base of providers that read one saved file, which also lists the nodes."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pipeline.formats.documents import MAX_DOCUMENT_BYTES
from pipeline.formats.params import Params
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.supervision import compute


class PathParams(Params, frozen=True):
    path: str


P = TypeVar("P", bound=PathParams)


class FileProvider(Provider[P]):
    lists_nodes = True

    def __init__(self, params: P, context: ProviderContext) -> None:
        super().__init__(params, context)
        self.file = context.files.input(params.path)

    @abstractmethod
    def findings(self, data: bytes, inventory: Inventory | None) -> Findings:
        """Pure: for a long file it runs in a thread."""

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        return [("file", {"path": str(self.file.path)})] if self.file.path else []

    async def read(self) -> bytes:
        return await self.file.read(MAX_DOCUMENT_BYTES)

    async def discover(self, inventory: Inventory | None) -> Findings:
        data = await self.read()
        # A host list can name a node in less than a byte.
        return await compute(lambda: self.findings(data, inventory), size=len(data))
