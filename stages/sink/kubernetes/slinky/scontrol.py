"""Asks Slurm in a pod that has `scontrol`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeVar

from pipeline.clients import Clients
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.pods import KubePod, PodCache, pod_cache
from pipeline.clients.kubernetes.selectors import LabelSelector, Requirement
from pipeline.clients.slurm import SCONTROL_SECONDS, parse_partition, parse_partitions
from pipeline.errors import TopocastError
from pipeline.model.workload import Partition
from pipeline.text import quoted

T = TypeVar("T")

_COMPONENT = "app.kubernetes.io/component"
# In the order in which they are tried.
_WITH_SCONTROL = ("controller", "login")
_SELECTOR = LabelSelector(match_expressions=(Requirement(_COMPONENT, "In", _WITH_SCONTROL),))
_TRIES_PER_COMPONENT = 3


class Scontrol(Protocol):
    async def __call__(self, *arguments: str) -> str: ...


async def scontrol_pods(clients: Clients, namespace: str) -> PodCache:
    cache = await pod_cache(clients, namespace, _SELECTOR)
    await cache.filled()
    return cache


def pods_to_try(cache: PodCache) -> list[KubePod]:
    running = [pod for _, pod in sorted(cache.items.items()) if pod.running]
    of_each = ([pod for pod in running if pod.labels[_COMPONENT] == component] for component in _WITH_SCONTROL)
    return [pod for pods in of_each for pod in pods[:_TRIES_PER_COMPONENT]]


async def first_answer(cache: PodCache, ask: Callable[[Scontrol], Awaitable[T]]) -> T:
    causes = []
    for pod in pods_to_try(cache):
        try:
            return await ask(partial(_scontrol, cache.clients, pod))
        except TopocastError as error:
            causes.append(str(error))
    none = f"no pod with {_SELECTOR.text()} is running in namespace {cache.resource.namespace}"
    raise TopocastError("; ".join(causes) or none)


async def _scontrol(clients: Clients, pod: KubePod, *arguments: str) -> str:
    reply = await exec_in_pod(clients, pod, ["scontrol", *arguments], timeout=SCONTROL_SECONDS)
    if reply.code:
        said = (reply.stderr or reply.text).strip()
        raise TopocastError(f"in {pod.name}, scontrol said {quoted(said, 200)} (exit code {reply.code})")
    return reply.text


async def partition_nodes(clients: Clients, namespace: str, partition: str) -> list[str]:
    async def ask(scontrol: Scontrol) -> list[str]:
        return parse_partition(await scontrol("show", "partition", partition), partition)

    pods = await scontrol_pods(clients, namespace)
    try:
        return await first_answer(pods, ask)
    except TopocastError as error:
        raise TopocastError(f"cannot look up partition {partition}: {error}") from error


async def ask_for_partitions(scontrol: Scontrol) -> dict[str, Partition]:
    return parse_partitions(await scontrol("--all", "show", "partition", "-o"))


async def all_partitions(clients: Clients, namespace: str) -> dict[str, Partition]:
    return await first_answer(await scontrol_pods(clients, namespace), ask_for_partitions)
