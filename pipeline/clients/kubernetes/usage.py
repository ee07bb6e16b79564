"""Nodes, pods and resource claims, with only the fields that say who has a GPU. Those left out cost next to nothing."""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from functools import cache
from typing import TypeVar

from msgspec import Struct, field

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import PODS, Condition, KubeError, Resource, Stored, is_ready
from pipeline.clients.kubernetes.stream import ObjectStream, Scope
from pipeline.errors import InputError
from pipeline.telemetry.logs import log
from pipeline.text import quoted

R = TypeVar("R", bound=Stored)

BOUND_PODS = Scope(PODS, fields="spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed")
PRESENT_LABEL = "nvidia.com/gpu.present"
_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims", "ResourceClaim")
# Whole GPUs of any vendor, and shares of them.
_GPU = re.compile(r".*/(?:v?gpu|mig-).*|gpu\..*/.*|habana\.ai/gaudi|aws\.amazon\.com/neuron.*|google\.com/tpu")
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


class Taint(Struct, frozen=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class _NodeSpec(Struct, frozen=True, gc=False):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class _NodeStatus(Struct, frozen=True, gc=False):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: list[Condition] | None = None


class NodeUsage(Stored, frozen=True):
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()

    def illness(self) -> str:
        if not is_ready(self.status.conditions, default=True):
            return "NotReady"
        return "cordoned" if self.spec.unschedulable else "being deleted" if self.metadata.deletion_timestamp else ""

    def taints(self) -> list[Taint]:
        """Those that keep pods away."""
        return [taint for taint in self.spec.taints or () if taint.effect != "PreferNoSchedule"]


class Owner(Struct, frozen=True, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""


class PodMetadata(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    owner_references: list[Owner] | None = None


class _Resources(Struct, frozen=True, gc=False):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Container(Struct, frozen=True, rename="camel", gc=False):
    resources: _Resources = _Resources()
    restart_policy: str = ""


class _Reference(Struct, frozen=True, gc=False):
    uid: str = ""


class PodSpec(Struct, frozen=True, rename="camel", gc=False):
    node_name: str = ""
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    overhead: dict[str, str] | None = None
    resource_claims: list[_Reference] | None = None


class PodStatus(Struct, frozen=True, gc=False):
    phase: str = ""


class PodUsage(Stored, frozen=True):
    metadata: PodMetadata = PodMetadata()  # type: ignore[assignment]
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    def asks_for_gpus(self) -> bool:
        # The scheduler keeps what an init container asked for until the whole pod has finished.
        containers = (*(self.spec.containers or ()), *(self.spec.init_containers or ()))
        return any(gpus(one.resources.requests) or gpus(one.resources.limits) for one in containers)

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


@cache
def is_gpu(resource: str) -> bool:
    return bool(_GPU.match(resource))


def has_gpus(capacity: Iterable[str], product: str, is_present: str) -> bool:
    """`product` and `is_present` are the GPU Operator's labels, which a Node has even while it offers no GPU."""
    return bool(product) or is_present == "true" or any(map(is_gpu, capacity))


def gpus(amounts: Mapping[str, str]) -> dict[str, str]:
    return {name: amount for name, amount in amounts.items() if is_gpu(name) and amount != "0"}


async def listed(clients: Clients, scope: Scope, shape: type[R]) -> AsyncIterator[R]:
    try:
        async for found in ObjectStream(scope, shape).list(await kube_client(clients)):
            yield found
    except KubeError as error:
        if error.code == 400 and scope.labels:
            raise InputError(f"{quoted(scope.labels)} is not a label selector: {error.detail}") from error
        raise


async def with_claimed_gpus(clients: Clients, pod_uids: Collection[str]) -> set[str]:
    """A claim may as well be for a network adapter or an IMEX channel."""
    holders = set[str]()
    if not pod_uids:
        return holders
    try:
        async for claim in listed(clients, Scope(_CLAIMS), _Claim):
            if any("gpu" in one.driver and not one.admin_access for one in claim.status.allocation.devices.results):
                holders.update(pod.uid for pod in claim.status.reserved_for)
    except KubeError as error:
        if error.code not in (403, 404):
            raise
        log.warning(f"every pod with a resource claim is taken to hold a GPU: {error}")
        return set(pod_uids)
    return holders.intersection(pod_uids)
