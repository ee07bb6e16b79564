"""Accelerator domains from a Node label, by default the NVLink clique that GPU Feature Discovery writes."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from pipeline.clients.kubernetes.names import check_labels
from pipeline.components import Provider, ProviderContext
from pipeline.errors import InputError, UpstreamError
from pipeline.findings import Domains, Findings
from pipeline.inventory import Inventory, NodeKeys
from pipeline.reading.params import Params
from pipeline.text import counted
from stages.discovery.providers.nvlink import CLIQUE_LABEL, read_accelerator
from stages.discovery.providers.on_node import nodes_of


class DraParams(Params, frozen=True):
    node_selector: dict[str, str] = {}
    # Untyped, because a null here is an error and not the default.
    accelerator: Any = field(
        default_factory=lambda: {"source": "kubernetes-label", "kubernetesLabel": {"key": CLIQUE_LABEL}}
    )


class DraProvider(Provider[DraParams]):
    uses_kubernetes = True

    def __init__(self, params: DraParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        check_labels(params.node_selector, "nodeSelector")
        self._label = read_accelerator(params.accelerator).label
        if not self._label:
            raise InputError(
                f"accelerator.source: must be kubernetes-label; leave accelerator out to read {CLIQUE_LABEL}"
            )

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        return NodeKeys(labels=frozenset({self._label}))

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        nodes, reasons = await nodes_of(inventory, self.params.node_selector, self.context.clients)
        unlabelled = (
            f"the Node has no label {self._label}; check that it has multi-node NVLink and GPU Feature Discovery"
        )
        domains = {name: value for name, node in nodes.items() if (value := node.labels.get(self._label, "").strip())}
        reasons |= {name: unlabelled for name in nodes if name not in domains}
        if not domains:
            lacking = f"; {next(iter(inventory.skipped.values())).reason}" if inventory.skipped else ""
            raise UpstreamError(
                f"no matching nodes found: the label {self._label} is on none of "
                f"{counted(len(inventory.members), 'Node')}; check nodeSelector, and that GPU Feature Discovery runs"
                + lacking
            )
        return Findings(domains=Domains(domains, reasons=reasons))
