"""Pod caches, one for each namespace and selector."""

from collections.abc import Mapping

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.cache import shared_cache
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import PODS, Condition, Stored, is_ready
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.clients.kubernetes.snapshots import SnapshotCache
from pipeline.clients.kubernetes.stream import ObjectStream, Scope

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class KubePod(Struct, frozen=True, gc=False):
    name: str
    namespace: str
    uid: str = ""
    labels: Mapping[str, str] = {}
    # Empty until the pod is bound.
    node: str = ""
    hostname: str = ""
    host_network: bool = False
    # The one that kubectl would choose comes first.
    containers: tuple[str, ...] = ()
    running: bool = False
    ready: bool = False
    deleting: bool = False


class _Container(Struct, frozen=True, gc=False):
    name: str = ""


class _Spec(Struct, frozen=True, rename="camel", gc=False):
    node_name: str = ""
    hostname: str = ""
    host_network: bool = False
    containers: list[_Container] | None = None


class _Status(Struct, frozen=True, gc=False):
    phase: str = ""
    conditions: list[Condition] | None = None


class _Pod(Stored, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def _slim(found: _Pod) -> KubePod:
    metadata, spec = found.metadata, found.spec
    default = metadata.annotations.get(_DEFAULT_CONTAINER)
    return KubePod(
        metadata.name,
        metadata.namespace,
        metadata.uid,
        metadata.labels,
        spec.node_name,
        spec.hostname,
        spec.host_network,
        tuple(sorted((container.name for container in spec.containers or ()), key=lambda name: name != default)),
        found.status.phase == "Running",
        is_ready(found.status.conditions, default=False),
        metadata.deletion_timestamp is not None,
    )


class PodCache(SnapshotCache[_Pod, KubePod]):
    shape = _Pod

    def slim(self, found: _Pod) -> KubePod:
        return _slim(found)


async def pod_cache(clients: Clients, namespace: str, selector: LabelSelector) -> PodCache:
    """An empty `namespace` means all. A pod that leaves the selector counts as deleted."""
    return await shared_cache(clients, PodCache, Scope(PODS.within(namespace), selector.text()))


async def list_pods(clients: Clients, namespace: str, selector: LabelSelector, *, node: str = "") -> list[KubePod]:
    """One look with no watch, for callers that ask seldom."""
    scope = Scope(PODS.within(namespace), selector.text(), f"spec.nodeName={node}" if node else "")
    return [_slim(found) async for found in ObjectStream(scope, _Pod).list(await kube_client(clients))]
