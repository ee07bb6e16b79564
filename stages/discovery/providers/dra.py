"""Accelerator domains from a Node label, by default the NVLink clique that GPU Feature Discovery writes."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from pipeline.clients.kubernetes.names import check_label_key, check_labels
from pipeline.clients.kubernetes.nodes import node_cache
from pipeline.components import Provider, ProviderContext
from pipeline.errors import InputError, UpstreamError
from pipeline.findings import Domains, Findings
from pipeline.inventory import Inventory, NodeKeys
from pipeline.reading.params import Params, convert
from pipeline.text import counted

CLIQUE_LABEL = "nvidia.com/gpu.clique"


class LabelSource(Params, frozen=True):
    key: str = ""


class Accelerator(Params, frozen=True):
    source: str = ""
    kubernetes_label: LabelSource = LabelSource()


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
        accelerator = convert(params.accelerator, Accelerator, "accelerator")
        if accelerator.source.strip().lower() != "kubernetes-label":
            raise InputError(
                f"accelerator.source: must be kubernetes-label; leave accelerator out to read {CLIQUE_LABEL}"
            )
        self._label = accelerator.kubernetes_label.key.strip()
        if not self._label:
            raise InputError("accelerator.kubernetesLabel.key: is required with the source kubernetes-label")
        check_label_key(self._label, "accelerator.kubernetesLabel.key")

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        return NodeKeys(labels=frozenset({self._label}))

    async def discover(self, inventory: Inventory | None) -> Findings:
        assert inventory is not None
        cache = await node_cache(self.context.clients)
        await cache.filled()
        unlabelled = (
            f"the Node has no label {self._label}; check that it has multi-node NVLink and GPU Feature Discovery"
        )
        domains: dict[str, str] = {}
        reasons: dict[str, str] = {}
        for name, identity in inventory.members.items():
            # A list made for Slurm gives the Node's name as the instance.
            node = cache.items.get(name) or cache.items.get(identity.instance)
            if not node:
                reasons[name] = "there is no Kubernetes Node of this name"
            elif not node.matches(self.params.node_selector):
                reasons[name] = "the Node is outside the provider's nodeSelector"
            elif domain := node.labels.get(self._label, "").strip():
                domains[name] = domain
            else:
                reasons[name] = unlabelled
        if not domains:
            lacking = f"; {next(iter(inventory.skipped.values())).reason}" if inventory.skipped else ""
            raise UpstreamError(
                f"no matching nodes found: the label {self._label} is on none of "
                f"{counted(len(inventory.members), 'Node')}; check nodeSelector, and that GPU Feature Discovery runs"
                + lacking
            )
        return Findings(domains=Domains(domains, reasons=reasons))
