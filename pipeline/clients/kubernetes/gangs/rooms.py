"""How many more pods of one kind each Node could take now, by the default scheduler's filters."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.gangs.pods import HOSTNAME, Pod, Toleration, amounts, requests
from pipeline.clients.kubernetes.resources import NODES
from pipeline.clients.kubernetes.stream import Scope
from pipeline.clients.kubernetes.usage import (
    BOUND_PODS,
    PRESENT_LABEL,
    NodeUsage,
    PodUsage,
    has_gpus,
    is_gpu,
    listed,
    with_claimed_gpus,
)
from pipeline.model.pools import PRODUCT_LABEL
from pipeline.model.workload import BUSY, NO_GPUS, NOT_SELECTED, SHORT, Room

_UNSELECTED = Room(obstacle=NOT_SELECTED)


class Flavor(Struct, frozen=True, rename="camel"):
    """What Kueue adds to a pod that it admits."""

    node_labels: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class Cluster(Struct, frozen=True):
    nodes: Mapping[str, NodeUsage]
    # By Node, the unfinished pods on it.
    pods: Mapping[str, Sequence[PodUsage]]
    # The UIDs of those that hold a GPU through a resource claim.
    claimants: Collection[str]
    _resources: dict[str, tuple[Counter[str], Counter[str]]] = {}

    @classmethod
    async def read(cls, clients: Clients) -> "Cluster":
        nodes = {node.metadata.name: node async for node in listed(clients, Scope(NODES), NodeUsage)}
        pods: dict[str, list[PodUsage]] = {}
        async for pod in listed(clients, BOUND_PODS, PodUsage):
            pods.setdefault(pod.spec.node_name, []).append(pod)
        claiming = [pod.metadata.uid for found in pods.values() for pod in found if pod.spec.resource_claims]
        return cls(nodes, pods, await with_claimed_gpus(clients, claiming))

    def values(self, key: str) -> dict[str, str]:
        return {name: node.metadata.labels[key] for name, node in self.nodes.items() if key in node.metadata.labels}

    def resources(self, name: str) -> tuple[Counter[str], Counter[str]]:
        """What a Node has free, and in all. They are kept, because each kind of pod and each flavor asks."""
        if name not in self._resources:
            total = amounts(self.nodes[name].status.allocatable)
            self._resources[name] = total - sum(map(requests, self.pods.get(name, ())), Counter()), total
        return self._resources[name]

    def rooms(self, pod: Pod, flavor: Flavor) -> dict[str, Room]:
        asked = requests(pod)
        return {name: self._room(node, pod, asked, flavor) for name, node in self.nodes.items()}

    def _room(self, node: NodeUsage, pod: Pod, asked: Counter[str], flavor: Flavor) -> Room:
        name, labels = node.metadata.name, node.metadata.labels
        if not (flavor.node_labels.items() <= labels.items() and pod.selects(name, labels)):
            return _UNSELECTED
        product = labels.get(PRODUCT_LABEL, "")
        needs_gpus = pod.spec.resource_claims or pod.asks_for_gpus()
        if needs_gpus and not has_gpus(node.status.capacity, product, labels.get(PRESENT_LABEL, "")):
            return Room(obstacle=NO_GPUS)
        left, total = self.resources(name)
        now, most = times(asked, left), times(asked, total)
        if (is_beside_rival := self._has_rival(pod, self.pods.get(name, ()))) is not None:
            now, most = min(now, 0 if is_beside_rival else 1), min(most, 1)
        obstacle = node.illness() or _repelling(node, (*pod.spec.tolerations, *flavor.tolerations))
        obstacle = obstacle or ("" if now else _lack(asked, total) or BUSY)
        return Room(0 if obstacle else now, most, obstacle, product)

    def are_rivals(self, pod: Pod, other: Pod) -> bool:
        """Whether two pending pods cannot share a Node, whatever room it has."""
        both_claim = pod.spec.resource_claims and other.spec.resource_claims and not pod.asks_for_gpus()
        return bool(both_claim or self._has_rival(pod, [other]) or self._has_rival(other, [pod]))

    def _has_rival(self, pod: Pod, others: Sequence[PodUsage]) -> bool | None:
        """Whether one of these keeps it off their Node. `None` if it shares a Node even with its own kind."""
        if pod.spec.resource_claims and not pod.asks_for_gpus():
            # What a claim would select is the driver's to say, so it is taken to be for all of a Node's GPUs.
            return any(one.asks_for_gpus() or one.metadata.uid in self.claimants for one in others)
        namespace = pod.metadata.namespace
        terms = [term for term in pod.spec.affinity.pod_anti_affinity.required if term.topology_key == HOSTNAME]
        if any(term.matches(one, namespace) for term in terms for one in others):
            return True
        return False if any(term.matches(pod, namespace) for term in terms) else None


def times(asked: Counter[str], room: Counter[str]) -> int:
    return min(room[kind] // amount for kind, amount in asked.items())


def _repelling(node: NodeUsage, tolerations: Sequence[Toleration]) -> str:
    keys = (taint.key for taint in node.taints() if not any(one.tolerates(taint) for one in tolerations))
    return next((f"tainted {key}" for key in keys), "")


def _lack(asked: Counter[str], total: Counter[str]) -> str:
    return next((SHORT if is_gpu(kind) else f"too little {kind}" for kind in asked - total), "")
