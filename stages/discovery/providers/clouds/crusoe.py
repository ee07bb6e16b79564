"""Crusoe: the labels that its cloud controller puts on each Node."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from pipeline.clients.kubernetes.names import check_labels
from pipeline.errors import InputError
from pipeline.formats.marks import NodeSelector
from pipeline.model.inventory import INSTANCE_ANNOTATION, Identity, NodeKeys
from pipeline.text import some
from stages.discovery.providers.clouds.base import CloudParams, CloudProvider
from stages.discovery.providers.records import Record

if TYPE_CHECKING:
    from pipeline.clients.kubernetes.nodes import KubeNode

_POD = "crusoe.ai/pod.id"
_PARTITION = "crusoe.ai/ib.partition.id"
CLIQUE = "nvidia.com/gpu.clique"


class CrusoeParams(CloudParams, frozen=True):
    node_selector: NodeSelector = {}

    def __post_init__(self) -> None:
        check_labels(self.node_selector, "nodeSelector")


def record_of(instance: str, labels: Mapping[str, str]) -> Record:
    tiers = (labels.get(_POD, "").strip(), labels.get(_PARTITION, "").strip())
    return Record(instance, (*(tiers if all(tiers) else ("cpu-pod", "cpu-partition")), "crusoe"), labels.get(CLIQUE))


class CrusoeProvider(CloudProvider[CrusoeParams]):
    uses_kubernetes = True
    regional = False
    region_pattern = None
    advice = "it must be a Kubernetes Node within the provider's nodeSelector"

    def node_selector(self) -> Mapping[str, str]:
        return self.params.node_selector

    def node_keys(self) -> NodeKeys:
        return NodeKeys(frozenset({_POD, _PARTITION, CLIQUE}), frozenset({INSTANCE_ANNOTATION}))

    @classmethod
    def identify_node(cls, node: "KubeNode") -> Identity | str:
        return Identity(node.name)

    async def identify_hosts(self, names: Sequence[str]) -> Mapping[str, Identity | str]:
        return {name: Identity(name) for name in names}

    async def fetch(self, region: str, instances: Mapping[str, str]) -> Iterable[Record]:
        from pipeline.clients.kubernetes.nodes import node_cache

        cache = await node_cache(self.context.clients)
        await cache.filled()
        nodes = {name: node for name, node in cache.items.items() if node.matches(self.params.node_selector)}
        by_id = nodes | {key: node for node in nodes.values() if (key := node.annotations.get(INSTANCE_ANNOTATION))}
        labels = {key: node.labels for key, name in instances.items() if (node := by_id.get(key) or nodes.get(name))}
        if instances and not labels:
            names = some(list(instances.values()))
            raise InputError(f"no requested node was found ({names}); check the names and nodeSelector", status=404)
        return [record_of(instance, found) for instance, found in labels.items()]
