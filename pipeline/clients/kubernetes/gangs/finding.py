"""The job that a label selector names: the Nodes of its pods, and what those that have none are waiting for."""

import re

from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.gangs.demands import JOBS, QUEUE_LABEL
from pipeline.clients.kubernetes.gangs.kinds import gangs_of
from pipeline.clients.kubernetes.gangs.pods import Expression, Pod, Selector
from pipeline.clients.kubernetes.resources import PODS, KubeError, Stored
from pipeline.clients.kubernetes.stream import Scope
from pipeline.clients.kubernetes.usage import listed
from pipeline.errors import InputError
from pipeline.model.workload import Job
from pipeline.text import counted, quoted, some

_FINISHED = ("Succeeded", "Failed")
_REQUIREMENT = re.compile(r"(!?)\s*([\w./-]+)\s*(?:(==?|!=|<|>)\s*([\w.-]*)|(in|notin)\s*\(([^)]*)\))?")
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", "<": "Lt", ">": "Gt"}


class _JobSpec(Struct, frozen=True):
    template: Pod = Pod()
    suspend: bool = False
    parallelism: int = 1
    completions: int | None = None


class _Job(Stored, frozen=True):
    spec: _JobSpec = _JobSpec()


async def find_job(clients: Clients, selector: str, namespace: str | None = None) -> Job:
    """The pods that match. With no `namespace`, they are looked for wherever the caller may look."""
    own = (await kube_client(clients)).namespace
    pods = await _matching_pods(clients, selector, namespace or "", own)
    unfinished = [pod for pod in pods if pod.status.phase not in _FINISHED]
    warnings = [] if unfinished else ["these pods have all finished; these are the nodes that they had"]
    pods = unfinished or pods
    if len(namespaces := sorted({pod.metadata.namespace for pod in pods})) > 1:
        warnings.append(_settle_on(own, namespaces, selector))
        pods = [pod for pod in pods if pod.metadata.namespace == own]
    bound = [pod for pod in pods if pod.spec.node_name]
    waiting = [pod for pod in pods if not pod.spec.node_name] if unfinished else []
    if waiting and bound:
        names = some([pod.metadata.name for pod in waiting])
        warnings.append(f"left out: {counted(len(waiting), 'pending pod')} with no node yet ({names})")
    nodes = list(dict.fromkeys(pod.spec.node_name for pod in bound))
    gangs = await gangs_of(clients, waiting, bound) if waiting else ()
    return Job(selector, nodes, owner=pods[0].metadata.namespace, warning="; ".join(warnings), gangs=gangs)


def _settle_on(own: str, namespaces: list[str], selector: str) -> str:
    """The warning that only the caller's own namespace is shown. Raises if no pod there matches."""
    several = f"pods in several namespaces match {quoted(selector)} ({some(namespaces)})"
    if own not in namespaces:
        raise InputError(f"{several}; choose one with --namespace")
    return f"{several}; these are the ones in {own}"


async def _matching_pods(clients: Clients, selector: str, namespace: str, own: str) -> list[Pod]:
    try:
        pods = [pod async for pod in listed(clients, Scope(PODS.within(namespace), selector), Pod)]
    except KubeError as error:
        if error.code != 403 or namespace:
            raise
        return await _matching_pods(clients, selector, own, own)
    if not (pods := pods or await _pods_to_be(clients, selector, namespace)):
        raise InputError(f"no pod matches {quoted(selector)}" + (f" in namespace {namespace}" if namespace else ""))
    return pods


async def _pods_to_be(clients: Clients, selector: str, namespace: str) -> list[Pod]:
    """A Job has no pods until Kueue admits it. The API server has already found the selector to be valid."""
    wanted = Selector(match_expressions=tuple(map(_expression, _REQUIREMENT.finditer(selector))))
    try:
        jobs = [job async for job in listed(clients, Scope(JOBS.within(namespace)), _Job) if job.spec.suspend]
    except KubeError as error:
        if error.code != 403:
            raise
        return []
    pods = []
    for job in jobs:
        spec, labels = job.spec, job.spec.template.metadata.labels
        if QUEUE_LABEL in job.metadata.labels and wanted.matches(labels):
            queued = labels | {QUEUE_LABEL: job.metadata.labels[QUEUE_LABEL]}
            metadata = replace(spec.template.metadata, namespace=job.metadata.namespace, labels=queued)
            count = min(spec.parallelism, spec.completions or spec.parallelism)
            pods += [replace(spec.template, metadata=metadata)] * count
    return pods


def _expression(found: re.Match[str]) -> Expression:
    negation, key, sign, value, word, values = found.groups()
    if not (sign or word):
        return Expression(key, "DoesNotExist" if negation else "Exists")
    return Expression(key, _OPERATORS[sign or word], tuple(map(str.strip, values.split(","))) if word else (value,))
