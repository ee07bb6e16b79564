"""Which Nodes a GPU job could have whole, and which jobs have the others. Each kind of object is listed once."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from functools import cache

import anyio
from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.clients.kubernetes.resources import NODES, KubeError, Resource, Stored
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
from pipeline.errors import InputError, sole_error
from pipeline.model.pools import PRODUCT_LABEL
from pipeline.model.topology import Topology
from pipeline.model.workload import BUSY, NO_GPUS, SHORT, Job, NodeState
from pipeline.text import quoted

_SLICES = Resource("resource.k8s.io/v1", "resourceslices", "ResourceSlice")
# The taints of a Node that is in trouble, is not yet set up, or is about to go.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "ToBeDeletedByClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/",
)


class _Labels(Struct, frozen=True, gc=False):
    gpu_present: str = field(name=PRESENT_LABEL, default="")
    gpu_count: str = field(name="nvidia.com/gpu.count", default="")
    product: str = field(name=PRODUCT_LABEL, default="")
    instance_type: str = field(name="node.kubernetes.io/instance-type", default="")


class _Metadata(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    labels: _Labels = _Labels()
    deletion_timestamp: str | None = None


class _Node(NodeUsage, frozen=True):
    metadata: _Metadata = _Metadata()  # type: ignore[assignment]


class _SliceSpec(Struct, frozen=True, rename="camel", gc=False):
    driver: str = ""
    node_name: str = ""


class _Slice(Stored, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class _Gpus(Struct, frozen=True, gc=False):
    """What a Node says of its GPUs. Most Nodes say the same, and share one of these."""

    # The same for Nodes that are built alike, as far as they say.
    build: tuple[str, str, str]
    are_present: bool
    has_plugin: bool
    # The kinds that it offers, and how many in all.
    kinds: tuple[str, ...]
    offered: int
    # Whether it offers fewer than it says itself that it has.
    is_short: bool


class _Machine(Struct, frozen=True, gc=False):
    name: str
    illness: str
    taints: Sequence[str]
    gpus: _Gpus


def _machine(node: _Node) -> _Machine:
    capacity, allocatable = node.status.capacity, node.status.allocatable or node.status.capacity
    amounts = tuple((name, capacity[name], allocatable.get(name, "0")) for name in filter(is_gpu, capacity))
    found = _gpus(node.metadata.labels, capacity.get("cpu", ""), amounts)
    return _Machine(
        node.metadata.name, node.illness(), [one.key for one in node.taints() if not is_gpu(one.key)], found
    )


@cache
def _gpus(labels: _Labels, cpus: str, amounts: tuple[tuple[str, str, str], ...]) -> _Gpus:
    """`amounts` has each kind with its capacity and what is allocatable."""
    offered = {name: int(amount) for name, _, amount in amounts if amount.isdecimal() and int(amount)}
    count = sum(offered.values())
    is_below_label = [*offered] == ["nvidia.com/gpu"] and labels.gpu_count.isdecimal() and count < int(labels.gpu_count)
    return _Gpus(
        (labels.product, labels.instance_type, cpus),
        has_gpus((name for name, _, _ in amounts), labels.product, labels.gpu_present),
        bool(amounts),
        tuple(offered),
        count,
        is_below_label or any(capacity != allocatable for _, capacity, allocatable in amounts),
    )


async def node_states(
    clients: Clients, topology: Topology, startup_taints: Collection[str], selector: str | None = None
) -> dict[str, NodeState]:
    machines: list[_Machine] = []

    async def list_nodes() -> None:
        machines.extend([_machine(node) async for node in listed(clients, Scope(NODES, selector or ""), _Node)])

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(list_nodes)
            busy = {node for _, _, node in await _gpu_pods(clients)}
    except ExceptionGroup as group:
        raise sole_error(group) from None
    if selector and not machines:
        raise InputError(f"no Node matches {quoted(selector)}")
    with_gpus = [one for one in machines if one.gpus.are_present] or machines
    short = _short(with_gpus, topology) | await _offering_none(clients, with_gpus)
    tainted = _tainted(with_gpus, (*_PASSING_TAINTS, *startup_taints))
    obstacles = dict.fromkeys((one.name for one in machines), NO_GPUS)
    obstacles |= {one.name: tainted.get(one.name) or (SHORT if one.name in short else "") for one in with_gpus}
    return {
        one.name: NodeState(not one.illness, one.illness or obstacles[one.name] or (BUSY if one.name in busy else ""))
        for one in machines
    }


def _tainted(machines: Sequence[_Machine], passing: tuple[str, ...]) -> dict[str, str]:
    """A taint that most like Nodes have marks their pool, so the pool's jobs tolerate it."""
    sizes = Counter(one.gpus.build for one in machines)
    counts = Counter((one.gpus.build, key) for one in machines for key in set(one.taints))
    return {
        one.name: f"tainted {key}"
        for one in machines
        for key in one.taints
        if key.startswith(passing) or counts[one.gpus.build, key] * 2 <= sizes[one.gpus.build]
    }


def _short(machines: Sequence[_Machine], topology: Topology) -> set[str]:
    """A GPU that falls off the bus leaves the Node's capacity too, so only the rest of its rack shows the loss."""
    peers: dict[Hashable, list[_Machine]] = {}
    for one in machines:
        rack = node.domain or node.path[:1] if (node := topology.nodes.get(one.name)) else None
        peers.setdefault((one.gpus.build, one.gpus.kinds, rack), []).append(one)
    short = {one.name for one in machines if one.gpus.is_short}
    for alike in peers.values():
        counts = Counter(one.gpus.offered for one in alike)
        usual = max(zip(counts.values(), counts, strict=True))[1]
        short.update(one.name for one in alike if one.gpus.offered < usual)
    return short


async def _offering_none(clients: Clients, machines: Sequence[_Machine]) -> set[str]:
    """The Nodes whose device plugin is down. Those whose GPUs a DRA driver offers have none in their status either."""
    with_plugin = {one.gpus.build for one in machines if one.gpus.has_plugin}
    names = {
        one.name for one in machines if one.gpus.are_present and not one.gpus.kinds and one.gpus.build in with_plugin
    }
    if not names:
        return names
    try:
        slices = [one.spec async for one in listed(clients, Scope(_SLICES), _Slice)]
    except KubeError as error:
        if error.code not in (403, 404):
            raise
        return names
    return names - {one.node_name for one in slices if "gpu" in one.driver}


async def _gpu_pods(clients: Clients) -> list[tuple[str, str, str]]:
    """The namespace, job and Node of each pod that holds a GPU."""
    holders, claimants = [], {}
    async for pod in listed(clients, BOUND_PODS, PodUsage):
        if pod.asks_for_gpus():
            holders.append((pod.metadata.namespace, pod.job_name(), pod.spec.node_name))
        elif pod.spec.resource_claims:
            claimants[pod.metadata.uid] = (pod.metadata.namespace, pod.job_name(), pod.spec.node_name)
    return holders + [claimants[uid] for uid in await with_claimed_gpus(clients, claimants)]


async def running_jobs(clients: Clients) -> list[Job]:
    nodes: dict[tuple[str, str], dict[str, None]] = {}
    for namespace, name, node in await _gpu_pods(clients):
        nodes.setdefault((namespace, name), {})[node] = None
    return [Job(f"{namespace}/{name}", list(hosts), name, namespace) for (namespace, name), hosts in nodes.items()]
