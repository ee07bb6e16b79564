"""A cluster's Nodes and GPU pods as they are now. Each kind is listed once, and only the fields named here are kept."""

import re
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import NODES, PODS, Condition, KubeError, Resource, Stored, is_ready
from pipeline.clients.kubernetes.stream import ObjectStream, Scope
from pipeline.errors import InputError
from pipeline.model.workload import BUSY, Job, NodeState
from pipeline.telemetry.logs import log
from pipeline.text import counted, quoted, some

R = TypeVar("R", bound=Stored)

_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims", "ResourceClaim")
_FINISHED = ("Succeeded", "Failed")
_BOUND_AND_UNFINISHED = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
# Whole GPUs of any vendor, and shares of them.
_is_gpu = re.compile(r".*/(?:v?gpu|mig-).*|gpu\..*/.*|habana\.ai/gaudi|aws\.amazon\.com/neuron.*|google\.com/tpu").match
# What ties the pods of one job together where they have several owners. The first that a pod has counts.
_JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",
    "leaderworkerset.sigs.k8s.io/group-key",
    "ray.io/cluster",
    "batch.kubernetes.io/job-name",
    "job-name",
)


class _NodeLabels(Struct, frozen=True, gc=False):
    gpu_present: str = field(name="nvidia.com/gpu.present", default="")


class _NodeMetadata(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    labels: _NodeLabels = _NodeLabels()
    deletion_timestamp: str | None = None


class _Taint(Struct, frozen=True, gc=False):
    key: str = ""
    effect: str = ""


class _NodeSpec(Struct, frozen=True, gc=False):
    unschedulable: bool = False
    taints: list[_Taint] | None = None


class _NodeStatus(Struct, frozen=True, gc=False):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: list[Condition] | None = None


class _Node(Stored, frozen=True):
    metadata: _NodeMetadata = _NodeMetadata()  # type: ignore[assignment]
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _Owner(Struct, frozen=True, gc=False):
    kind: str = ""
    name: str = ""


class _PodMetadata(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    owner_references: list[_Owner] | None = None


class _Resources(Struct, frozen=True, gc=False):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class _Container(Struct, frozen=True, gc=False):
    resources: _Resources = _Resources()


class _Reference(Struct, frozen=True, gc=False):
    uid: str = ""


class _PodSpec(Struct, frozen=True, rename="camel", gc=False):
    node_name: str = ""
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None
    resource_claims: list[_Reference] | None = None


class _PodStatus(Struct, frozen=True, gc=False):
    phase: str = ""


class _Pod(Stored, frozen=True):
    metadata: _PodMetadata = _PodMetadata()  # type: ignore[assignment]
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    def asks_for_gpus(self) -> bool:
        # The scheduler keeps what an init container asked for until the whole pod has finished.
        containers = (*(self.spec.containers or ()), *(self.spec.init_containers or ()))
        return any(_gpus(one.resources.requests) or _gpus(one.resources.limits) for one in containers)

    def job_name(self) -> str:
        metadata = self.metadata
        owners = [owner.name for owner in metadata.owner_references or ()]
        return next(filter(None, (*map(metadata.labels.get, _JOB_LABELS), *owners)), metadata.name)


class _Device(Struct, frozen=True, rename="camel", gc=False):
    driver: str = ""
    admin_access: bool | None = None


class _Devices(Struct, frozen=True, gc=False):
    results: list[_Device] = []


class _Allocation(Struct, frozen=True, gc=False):
    devices: _Devices = field(default_factory=_Devices)


class _ClaimStatus(Struct, frozen=True, rename="camel", gc=False):
    allocation: _Allocation = field(default_factory=_Allocation)
    reserved_for: list[_Reference] = []


class _Claim(Stored, frozen=True):
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


def _gpus(amounts: dict[str, str]) -> dict[str, str]:
    return {name: amount for name, amount in amounts.items() if "/" in name and amount != "0" and _is_gpu(name)}


async def _list(clients: Clients, scope: Scope, shape: type[R]) -> AsyncIterator[R]:
    try:
        async for found in ObjectStream(scope, shape).list(await kube_client(clients)):
            yield found
    except KubeError as error:
        if error.code == 400 and scope.labels:
            raise InputError(f"{quoted(scope.labels)} is not a label selector: {error.detail}") from error
        raise


async def node_states(clients: Clients, selector: str | None = None) -> dict[str, NodeState]:
    states, without_gpus = {}, []
    async for node in _list(clients, Scope(NODES, selector or ""), _Node):
        name, gpus = node.metadata.name, _gpus(node.status.capacity)
        states[name] = _judge(node, gpus)
        if not gpus and node.metadata.labels.gpu_present != "true":
            without_gpus.append(name)
    if selector and not states:
        raise InputError(f"no Node matches {quoted(selector)}")
    taken = dict.fromkeys(without_gpus if len(without_gpus) < len(states) else (), "without GPUs")
    taken |= {node: BUSY for _, _, node in await _gpu_pods(clients)}
    return {
        name: NodeState(obstacle=taken[name]) if name in taken and not state.obstacle else state
        for name, state in states.items()
    }


def _judge(node: _Node, gpus: dict[str, str]) -> NodeState:
    if not is_ready(node.status.conditions, default=True):
        return NodeState(False, "NotReady")
    if node.spec.unschedulable or node.metadata.deletion_timestamp:
        return NodeState(False, "cordoned" if node.spec.unschedulable else "being deleted")
    # Jobs tolerate a site's own taints as a matter of course, but not those by which Kubernetes reports trouble.
    for taint in node.spec.taints or ():
        if taint.key.startswith("node.kubernetes.io/") and taint.effect != "PreferNoSchedule":
            return NodeState(obstacle=f"tainted {taint.key}")
    is_short = node.status.allocatable and not gpus.items() <= node.status.allocatable.items()
    return NodeState(obstacle="short of a GPU" if is_short else "")


async def _gpu_pods(clients: Clients) -> list[tuple[str, str, str]]:
    """The namespace, job and Node of each pod that holds a GPU."""
    holders, claimants = [], {}
    async for pod in _list(clients, Scope(PODS, fields=_BOUND_AND_UNFINISHED), _Pod):
        if pod.asks_for_gpus():
            holders.append((pod.metadata.namespace, pod.job_name(), pod.spec.node_name))
        elif pod.spec.resource_claims:
            claimants[pod.metadata.uid] = (pod.metadata.namespace, pod.job_name(), pod.spec.node_name)
    return holders + [claimants[uid] for uid in await _with_claimed_gpus(clients, claimants)] if claimants else holders


async def _with_claimed_gpus(clients: Clients, pod_uids: Iterable[str]) -> set[str]:
    """A claim may as well be for a network adapter or an IMEX channel."""
    holders = set[str]()
    try:
        async for claim in _list(clients, Scope(_CLAIMS), _Claim):
            if any("gpu" in one.driver and not one.admin_access for one in claim.status.allocation.devices.results):
                holders.update(pod.uid for pod in claim.status.reserved_for)
    except KubeError as error:
        if error.code not in (403, 404):
            raise
        log.warning(f"every pod with a resource claim is taken to hold a GPU: {error}")
        return set(pod_uids)
    return holders.intersection(pod_uids)


async def running_jobs(clients: Clients) -> list[Job]:
    nodes: dict[tuple[str, str], dict[str, None]] = {}
    for namespace, name, node in await _gpu_pods(clients):
        nodes.setdefault((namespace, name), {})[node] = None
    return [Job(f"{namespace}/{name}", list(hosts), name, namespace) for (namespace, name), hosts in nodes.items()]


async def _matching_pods(clients: Clients, selector: str, namespace: str, own: str) -> list[_Pod]:
    try:
        pods = [pod async for pod in _list(clients, Scope(PODS.within(namespace), selector), _Pod)]
    except KubeError as error:
        if error.code != 403 or namespace:
            raise
        return await _matching_pods(clients, selector, own, own)
    if not pods:
        raise InputError(f"no pod matches {quoted(selector)}" + (f" in namespace {namespace}" if namespace else ""))
    return pods


async def find_job(clients: Clients, selector: str, namespace: str | None = None) -> Job:
    """The pods that match. With no `namespace`, they are looked for wherever the caller may look."""
    own = (await kube_client(clients)).namespace
    pods = await _matching_pods(clients, selector, namespace or "", own)
    unfinished = [pod for pod in pods if pod.status.phase not in _FINISHED]
    warnings = [] if unfinished else ["these pods have all finished; these are the nodes that they had"]
    pods = unfinished or pods
    if len(namespaces := sorted({pod.metadata.namespace for pod in pods})) > 1:
        several = f"pods in several namespaces match {quoted(selector)} ({some(namespaces)})"
        if own not in namespaces:
            raise InputError(f"{several}; choose one with --namespace")
        warnings.append(f"{several}; these are the ones in {own}")
        pods = [pod for pod in pods if pod.metadata.namespace == own]
    waiting = [pod.metadata.name for pod in pods if not pod.spec.node_name]
    if len(waiting) == len(pods):
        raise InputError(f"the pods that match {quoted(selector)} are pending, so they have no nodes: {some(waiting)}")
    if waiting:
        warnings.append(f"left out: {counted(len(waiting), 'pending pod')} with no node yet ({some(waiting)})")
    nodes = list(dict.fromkeys(pod.spec.node_name for pod in pods if pod.spec.node_name))
    return Job(selector, nodes, owner=pods[0].metadata.namespace, warning="; ".join(warnings))
