"""Accelerator domains from a Node label, by default the NVLink clique that GPU Feature Discovery writes."""

from collections.abc import Collection, Mapping

from pipeline.clients.kubernetes.names import check_labels
from pipeline.errors import InputError, NothingFoundError
from pipeline.formats.marks import NodeSelector
from pipeline.formats.params import Params
from pipeline.model.facet import DOMAINS, FacetName
from pipeline.model.findings import Domains, Findings
from pipeline.model.inventory import Inventory, NodeKeys
from pipeline.runtime.components import Provider, ProviderContext
from pipeline.text import counted
from stages.discovery.providers.nvlink import CLIQUE_LABEL, Accelerator, AcceleratorSection, LabelSource
from stages.discovery.providers.nvlink.kubernetes import NodeDomains


class DraParams(Params, frozen=True):
    node_selector: NodeSelector = {}
    accelerator: AcceleratorSection = Accelerator("kubernetes-label", LabelSource(CLIQUE_LABEL))

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")
        if not self.accelerator.label:
            raise InputError(
                f"accelerator.source: must be kubernetes-label; leave accelerator out to read {CLIQUE_LABEL}"
            )


class DraProvider(Provider[DraParams]):
    uses_kubernetes = True

    def __init__(self, params: DraParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        self._domains = NodeDomains(params.accelerator, params.node_selector, context.clients)

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        return self._domains.node_keys()

    def offered_facets(self) -> Collection[FacetName]:
        return [DOMAINS]

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        found = await self._domains.find(inventory)
        if isinstance(found.domains, Domains) and not found.domains.domains:
            lacking = f"; {next(iter(inventory.skipped.values())).reason}" if inventory.skipped else ""
            raise NothingFoundError(
                f"no matching nodes found: the label {self.params.accelerator.label} is on none of "
                f"{counted(len(inventory.members), 'Node')}; check nodeSelector, and that GPU Feature Discovery runs"
                + lacking
            )
        return found
