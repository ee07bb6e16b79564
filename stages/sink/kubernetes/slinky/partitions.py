"""Asks for a partition's nodes in a pod that has `scontrol`."""

from pipeline.clients import Clients
from pipeline.clients.kubernetes.exec import exec_in_pod
from pipeline.clients.kubernetes.pods import pod_cache
from pipeline.clients.kubernetes.selectors import LabelSelector, Requirement
from pipeline.clients.slurm import SCONTROL_SECONDS, parse_partition
from pipeline.errors import TopocastError
from pipeline.text import quoted

_COMPONENT = "app.kubernetes.io/component"
# In the order in which they are tried.
_WITH_SCONTROL = ("controller", "login")
_TRIES_PER_COMPONENT = 3


async def partition_nodes(clients: Clients, namespace: str, partition: str) -> list[str]:
    selector = LabelSelector(match_expressions=(Requirement(_COMPONENT, "In", _WITH_SCONTROL),))
    cache = await pod_cache(clients, namespace, selector)
    await cache.filled()
    running = [pod for _, pod in sorted(cache.items.items()) if pod.running]
    causes = []
    for component in _WITH_SCONTROL:
        for pod in [pod for pod in running if pod.labels[_COMPONENT] == component][:_TRIES_PER_COMPONENT]:
            command = ["scontrol", "show", "partition", partition]
            try:
                reply = await exec_in_pod(clients, pod, command, timeout=SCONTROL_SECONDS)
                if not reply.code:
                    return parse_partition(reply.text, partition)
                said = (reply.stderr or reply.text).strip()
                causes.append(f"in {pod.name}, scontrol said {quoted(said, 200)} (exit code {reply.code})")
            except TopocastError as error:
                causes.append(str(error))
    none = f"no pod with {selector.text()} is running in namespace {namespace}"
    raise TopocastError(f"cannot look up partition {partition}: {'; '.join(causes) or none}")
