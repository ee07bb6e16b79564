"""Tells the running pods whose gang shared a domain or a leaf, and no longer does."""

import math
import time
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.gangs.pods import Pod
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.resources import PODS, KubeError
from pipeline.clients.kubernetes.schedulers import GROUP_ANNOTATIONS
from pipeline.clients.kubernetes.stream import Scope
from pipeline.clients.kubernetes.usage import listed
from pipeline.conditions import Condition
from pipeline.errors import Failure
from pipeline.mappings import differing
from pipeline.model.topology import Node, Place, Topology
from pipeline.runtime.status import Board
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log
from pipeline.text import some
from topocast.service.kubernetes_events import REPEAT_SECONDS, Event, Subject, record

REASON = "GangSplit"
# For more Nodes than this, one list of all running pods is cheaper than a list for each.
MAX_NODES_ASKED = 40
_RETRY_SECONDS = 10.0
_KINDS = ("domain", "leaf")
_FAULTS = ("no-nvlink", "split-domain", "nvlink-unhealthy")
_RUNNING = "status.phase=Running"


class GangWatch:
    """Pods are looked at only when a group has split. The rights to them are optional, so their lack is a `note`."""

    def __init__(self, clients: Clients, board: Board) -> None:
        self.note = ""
        self._clients, self._board = clients, board
        # The topology that has been looked at, and what pods are still to be told of it.
        self._topology, self._unsent = board.topology, deque[Event]()
        # The splits that only faults show so far, and the Events made meanwhile. A hold can outlast an Event.
        self._unpublished, self._told, self._started = list[Split](), set[str](), time.time()

    async def run(self) -> None:
        board = self._board
        with board.updates.subscribe() as updates:
            while True:
                failure = await attempt(self._tell, what="sending Events to pods")
                if isinstance(failure, Failure):
                    message = f"pods are not told that their gang is split: {failure.message}"
                    board.conditions.set(self, Condition("status-failing", "pods", message))
                    await anyio.sleep(_RETRY_SECONDS)
                else:
                    board.conditions.clear(self)
                    await updates.receive()

    async def _tell(self) -> None:
        if (topology := self._board.topology) is not self._topology:
            await self._look_at(topology)
        while self._unsent:
            with self._noting_refusal():
                await record(self._clients, self._unsent[0])
            self._unsent.popleft()

    async def _look_at(self, topology: Topology) -> None:
        clients, nodes = self._clients, (await node_cache(self._clients)).items
        unpublished = [*_splits(topology, _with_faults(topology), nodes)]
        fresh = [one for one in unpublished if one not in self._unpublished]
        if found := [*fresh, *_splits(self._topology, topology, nodes)]:
            self.note = ""
            with self._noting_refusal():
                if not self._unpublished:
                    # An earlier server has told of these, so long ago that its Events may have expired.
                    old = _splits(topology, _with_faults(topology, self._started - REPEAT_SECONDS), nodes)
                    self._told |= {event.name for event in await _events_for(clients, [*old])}
                self._unsent += [event for event in await _events_for(clients, found) if event.name not in self._told]
        self._told = self._told.union(event.name for event in self._unsent) if unpublished else set()
        self._topology, self._unpublished = topology, unpublished

    @contextmanager
    def _noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            if error.code not in (400, 403, 404, 422):
                raise
            if not self.note:
                log.warning("pods are not told that their gang is split", error=str(error))
            self.note = f"pods are not told that their gang is split: {error}"


class Split(Struct, frozen=True):
    """A domain or a leaf whose Nodes are no longer all together."""

    kind: str
    name: str
    # Where each of them is now. Empty if it is nowhere.
    now: Mapping[str, str]

    def strays(self, nodes: Collection[str]) -> list[str]:
        """Of these Nodes, the ones that are not with the rest."""
        counts = Counter(filter(None, map(self.now.__getitem__, nodes)))
        main = max(counts, key=lambda name: (name == self.name, counts[name], name), default=None)
        return sorted(node for node in nodes if self.now[node] != main) if len(nodes) > 1 else []


def _group(kind: str, place: Place | Node | None) -> str:
    if not place:
        return ""
    return (place.domain or "") if kind == "domain" else "".join(place.path[:1])


def _with_faults(topology: Topology, found_before: float = math.inf) -> Topology:
    """With the domains that faulty Nodes report. The guard or a freeze can keep those from sinks, but not from jobs."""
    faults = (one for one in topology.problems if one.kind in _FAULTS and (one.since or 0) < found_before)
    moved = {}
    for name in (name for one in faults for name in one.nodes if name in topology.nodes):
        overrides = correction.overrides if (correction := topology.corrections.get(name)) else ()
        domain = next((seen.facet.values[name][0] for seen in topology.seen_domains if name in seen.facet.values), None)
        if domain != topology.nodes[name].domain and not any(one.domain or one.domain_of for one in overrides):
            moved[name] = replace(topology.nodes[name], domain=domain)
    return replace(topology, nodes={**topology.nodes, **moved}) if moved else topology


def _splits(old: Topology, new: Topology, nodes: Mapping[str, KubeNode]) -> Iterator[Split]:
    """A group that only has another name is not split. Nor is it by a Node that went, since its pods went too."""

    def stayed(name: str) -> bool:
        return name in nodes and not (old.roster and old.roster.has_other_machine(name, nodes[name].uid))

    changed = [name for name in differing(old.nodes, new.nodes) if name in old.nodes and stayed(name)]
    for kind in _KINDS:
        moves = {(_group(kind, old.nodes[name]), _group(kind, new.nodes.get(name))) for name in changed}
        members: dict[str, list[str]] = {was: [] for was, now in sorted(moves) if was and was != now}
        for place, names in old.places.items() if members else ():
            members.get(_group(kind, place), []).extend(names)
        for group, own in members.items():
            split = Split(kind, group, {name: _group(kind, new.nodes.get(name)) for name in filter(stayed, own)})
            if split.strays(split.now):
                yield split


class _Pods(Struct, frozen=True):
    items: list[Pod] | None = None


async def _events_for(clients: Clients, found: Sequence[Split]) -> list[Event]:
    """A gang that is split has a pod on a stray Node, so most splits need a look at only those."""
    strays, everywhere = {node for one in found for node in one.strays(one.now)}, {n for one in found for n in one.now}
    if len(strays) <= MAX_NODES_ASKED and not await _gang_pods(clients, strays):
        return []
    pods: dict[str, list[Pod]] = {}
    for pod in await _gang_pods(clients, everywhere):
        pods.setdefault(pod.spec.node_name, []).append(pod)
    events: dict[str, Event] = {}
    for split in found:
        gangs: dict[tuple[str, str], list[Pod]] = {}
        for pod in (pod for node in split.now for pod in pods.get(node, ())):
            gangs.setdefault((pod.metadata.namespace, _gang_of(pod)), []).append(pod)
        for gang in gangs.values():
            # A tray that is moved leaves its domain and its leaf at once, and that is told once.
            events = {event.subject.uid: event for event in _events_of(split, gang)} | events
    return list(events.values())


def _events_of(split: Split, gang: Sequence[Pod]) -> list[Event]:
    kind = split.kind
    if not (strays := split.strays({pod.spec.node_name for pod in gang})):
        return []
    where = some([f"{node} is now in {split.now[node] or f'no {kind}'}" for node in strays], 4)
    message = (
        f"The pods of this job that shared the {kind} {split.name} no longer do: {where}. "
        "The job may slow down or fail; restart it to have it placed again."
    )
    subjects = (Subject("Pod", pod.metadata.name, pod.metadata.uid, pod.metadata.namespace) for pod in gang)
    return [Event(one, REASON, message, is_warning=True, once_for=f"{kind} {split.name}") for one in subjects]


def _gang_of(pod: Pod) -> str:
    """Empty for a pod that runs alone, such as a DaemonSet's or a replica of a service."""
    metadata, terms = pod.metadata, pod.spec.affinity.pod_affinity.required
    owners = {owner.kind for owner in metadata.owner_references or ()}
    if group := next(filter(None, map(metadata.annotations.get, GROUP_ANNOTATIONS)), ""):
        return group
    if term := next((term for term in terms if term.matches(pod, metadata.namespace)), None):
        return repr(term.label_selector)
    has_gpus = pod.asks_for_gpus() or pod.spec.resource_claims
    return pod.job_name() if has_gpus and owners.isdisjoint(("DaemonSet", "ReplicaSet", "Node")) else ""


async def _gang_pods(clients: Clients, nodes: Collection[str]) -> list[Pod]:
    if len(nodes) > MAX_NODES_ASKED:
        running = listed(clients, Scope(PODS, fields=_RUNNING), Pod)
        return [pod async for pod in running if pod.spec.node_name in nodes and _gang_of(pod)]
    client, pods = await kube_client(clients), list[Pod]()
    for node in nodes:
        # The API server's cache has the pods by Node. etcd would go through them all for each.
        query = {"fieldSelector": f"spec.nodeName={node},{_RUNNING}", "resourceVersion": "0"}
        pods += filter(_gang_of, (await client.request("list", PODS, into=_Pods, query=query)).items or ())
    return pods
