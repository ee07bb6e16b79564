"""Provider `infiniband-k8s`: `ibnetdiscover` in a broker's pod, and domains from the Nodes."""

import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.daemon_sets import running_pods
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.names import check_labels, check_namespace, check_object_name
from pipeline.errors import UpstreamError
from pipeline.formats.marks import CONFIG_ONLY, NodeSelector
from pipeline.formats.params import Params
from pipeline.model.findings import Findings
from pipeline.model.inventory import Inventory, NodeKeys
from pipeline.runtime.components import ProviderContext
from stages.discovery.providers.fabrics.infiniband.live import LiveParams, LiveProvider, Output, Scanners
from stages.discovery.providers.nvlink.kubernetes import DevicePlugin, NodeDomains
from stages.discovery.providers.on_node import LooksOnNode, NodeFacts

# What the chart calls the broker's container, and labels its pods with.
_BROKER = "node-data-broker"


class BrokerPods(Params, frozen=True):
    daemon_set: str = ""
    namespace: str = ""
    container: str = ""

    def __post_init__(self) -> None:
        if self.daemon_set:
            check_object_name(self.daemon_set, "daemonSet")
        if self.namespace:
            check_namespace(self.namespace, "namespace")


class KubernetesParams(LiveParams, frozen=True):
    # Limits only where domains are looked for, as in Topograph.
    node_selector: NodeSelector = {}
    broker: Annotated[BrokerPods, CONFIG_ONLY] = BrokerPods()


class KubernetesProvider(LiveProvider[KubernetesParams], LooksOnNode):
    uses_kubernetes = True

    def __init__(self, params: KubernetesParams, context: ProviderContext) -> None:
        super().__init__(params, context)
        check_labels(params.node_selector, "nodeSelector")
        self._domains = NodeDomains(params.accelerator, params.node_selector, context.clients)
        self._device_plugin = DevicePlugin(params.accelerator.nvidia_smi, context.clients)

    @property
    def _namespace(self) -> str:
        return self.params.broker.namespace or os.environ.get("NODE_DATA_BROKER_NAMESPACE", "").strip()

    def node_keys(self) -> NodeKeys:
        return NodeKeys() if self.params.accelerator.source == "none" else self._domains.node_keys()

    def default_sources(self) -> Sequence[tuple[str, Mapping[str, Any]]]:
        brokers = {"namespace": self._namespace, "podSelector": {"matchLabels": {"app.kubernetes.io/name": _BROKER}}}
        return [*super().default_sources(), *([("pods", brokers)] if self._namespace else [])]

    async def scanners(self, inventory: Inventory) -> Scanners:
        clients, chosen = self.context.clients, self.params.broker
        if not (name := chosen.daemon_set or os.environ.get("NODE_DATA_BROKER_NAME", "").strip()):
            raise UpstreamError(
                "no broker DaemonSet is named to run ibnetdiscover in; set NODE_DATA_BROKER_NAME and "
                "NODE_DATA_BROKER_NAMESPACE, or the parameter broker.daemonSet",
                transient=False,
            )
        namespace = self._namespace or (await kube_client(clients)).namespace
        by_node = await running_pods(clients, namespace, name)
        pods = {
            node: pod
            for node, identity in inventory.members.items()
            if (pod := by_node.get(node) or by_node.get(identity.instance))
        }
        if not pods:
            raise UpstreamError(f"DaemonSet {namespace}/{name} has no running pod on any node to run ibnetdiscover in")

        async def run(node: str, command: Sequence[str]) -> Output:
            pod = pods[node]
            container = chosen.container or (_BROKER if _BROKER in pod.containers else "")
            done = await exec_in_pod(clients, pod, command, container=container, timeout=self.params.scan_timeout)
            return Output.of(done)

        return Scanners([*pods], run, {node for node, pod in pods.items() if pod.deleting or not pod.ready})

    async def domains(self, inventory: Inventory) -> Findings:
        return await self._domains.find(inventory)

    async def look_on_node(self, name: str) -> NodeFacts:
        asks = self.params.accelerator.source == "nvidia-smi"
        return await self._device_plugin.look(name) if asks else NodeFacts()
