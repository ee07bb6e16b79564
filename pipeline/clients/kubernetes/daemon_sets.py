"""Finds the pod that a DaemonSet has on a Node, and runs a command in it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.command import MAX_OUTPUT_BYTES, Completed
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.pods import KubePod, list_pods
from pipeline.clients.kubernetes.resources import Resource, Stored
from pipeline.clients.kubernetes.selectors import LabelSelector
from pipeline.reading.params import convert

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


async def run_in_pod(
    clients: Clients,
    pod: KubePod,
    command: Sequence[str],
    *,
    container: str,
    timeout: float,
    limit: int = MAX_OUTPUT_BYTES,
) -> Completed:
    """The result in the form that a local command's has."""
    done = await exec_in_pod(clients, pod, command, timeout=timeout, container=container, limit=limit)
    title = f"{command[0]} in pod {pod.namespace}/{pod.name}"
    return Completed(title, done.exit_code, done.stdout, done.stderr.decode(errors="replace"))
