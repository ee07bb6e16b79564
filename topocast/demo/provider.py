"""The demo's provider: it reads from files what `infiniband-bm` gets from the nodes, with the same parsers."""

from collections.abc import Collection

from msgspec.structs import replace

from pipeline.model.cabling import Cabling
from pipeline.model.facet import FACETS, FacetName
from pipeline.model.findings import Domains, Findings
from pipeline.model.inventory import Inventory
from stages.discovery.providers.fabrics.infiniband.counters import MAX_COUNTERS_BYTES, parse_counters
from stages.discovery.providers.fabrics.infiniband.file import CaptureProvider
from stages.discovery.providers.nvlink.smi import parse_clique
from topocast.demo.cluster import CLIQUES, COUNTERS


class DemoProvider(CaptureProvider):
    def offered_facets(self) -> Collection[FacetName]:
        return FACETS

    async def discover(self, inventory: Inventory | None) -> Findings:
        found = await super().discover(inventory)
        assert isinstance(found.fabric, Cabling)
        counters, cliques = [
            await self.context.files.input(one).read(MAX_COUNTERS_BYTES) for one in (COUNTERS, CLIQUES)
        ]
        replies = (line.partition(": ") for line in cliques.decode().splitlines())
        return replace(
            found,
            fabric=replace(found.fabric, counters=parse_counters(counters, COUNTERS)),
            domains=Domains({node: parse_clique(reply).domain for node, _, reply in replies}),
        )
