"""Finds the pod that a DaemonSet has on a Node."""

from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.pods import KubePod, list_pods
from pipeline.clients.kubernetes.resources import Resource, Stored
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.formats.params import convert

DAEMON_SETS = Resource("apps/v1", "daemonsets", "DaemonSet")


class _Spec(Struct, frozen=True):
    selector: dict[str, Any]


class _DaemonSet(Stored, frozen=True, kw_only=True):
    spec: _Spec


async def running_pods(clients: Clients, namespace: str, name: str, *, node: str = "") -> dict[str, KubePod]:
    """By Node. Where a rollout has left two, the one that is staying and Ready."""
    client = await kube_client(clients)
    found = await client.request("get", DAEMON_SETS.within(namespace), name, into=_DaemonSet)
    pods = await list_pods(clients, namespace, convert(found.spec.selector, LabelSelector), node=node)
    best_last = sorted(pods, key=lambda pod: (not pod.deleting, pod.ready))
    return {pod.node: pod for pod in best_last if pod.running}
