"""The ways in which pods ask to be kept together: a required podAffinity, and those of Kueue, KAI and Volcano."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.gangs.pods import HOSTNAME, Pod, Selector
from pipeline.clients.kubernetes.gangs.rooms import Cluster, Flavor
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.clients.kubernetes.schedulers import (
    CLUSTER_QUEUES,
    FLAVORS,
    GROUP_ANNOTATIONS,
    HYPERNODES,
    KAI_GROUP,
    KAI_POD_GROUPS,
    KAI_TOPOLOGIES,
    KUEUE_TOPOLOGIES,
    LOCAL_QUEUES,
    VOLCANO_GROUP,
    VOLCANO_POD_GROUPS,
)
from pipeline.clients.kubernetes.stream import Scope
from pipeline.clients.kubernetes.usage import listed
from pipeline.model.workload import Demand
from pipeline.text import one_line, some

T = TypeVar("T")

KUEUE, KAI = "kueue.x-k8s.io/", "kai.scheduler/"
QUEUE_LABEL = f"{KUEUE}queue-name"
JOBS = Resource("batch/v1", "jobs", "Job")


class _Object(Stored, frozen=True):
    spec: dict[str, Any] = {}


class _Level(Struct, frozen=True, rename="camel"):
    node_label: str


class _Topology(Struct, frozen=True):
    levels: tuple[_Level, ...] = ()

    @property
    def keys(self) -> list[str]:
        return [level.node_label for level in self.levels]


class _Named(Struct, frozen=True):
    name: str = ""


class _ResourceGroup(Struct, frozen=True):
    flavors: tuple[_Named, ...] = ()


class _Queue(Struct, frozen=True, rename="camel"):
    """A LocalQueue or a ClusterQueue."""

    cluster_queue: str = ""
    resource_groups: tuple[_ResourceGroup, ...] = ()


class _Constraint(Struct, frozen=True, rename="camel"):
    """KAI's, or Volcano's."""

    topology: str = ""
    required_topology_level: str = ""
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _SubGroups(Struct, frozen=True, rename="camel"):
    sub_group_size: int = 1
    label_selector: Selector = Selector()
    network_topology: _Constraint = _Constraint()


class _PodGroup(Struct, frozen=True, rename="camel"):
    min_member: int = 0
    topology_constraint: _Constraint = _Constraint()
    sub_group_policy: tuple[_SubGroups, ...] = ()
    network_topology: _Constraint = _Constraint()


class _MemberSelector(Struct, frozen=True, rename="camel"):
    exact_match: _Named | None = None


class _Member(Struct, frozen=True):
    type: str = ""
    selector: _MemberSelector = _MemberSelector()


class _HyperNodeSpec(Struct, frozen=True, rename="camel"):
    tier: int = 0
    tier_name: str = ""
    members: tuple[_Member, ...] = ()


class _HyperNode(Stored, frozen=True):
    spec: _HyperNodeSpec = _HyperNodeSpec()


def asks(pod: Pod) -> dict[str, str]:
    """The annotations that the pods of one set have in common."""
    prefixes = (f"{KUEUE}podset-", f"{KAI}topology", f"{KAI}segment-", "volcano.sh/network-topology-")
    found = pod.metadata.annotations.items()
    return {key: text for key, text in found if key.startswith(prefixes) or key in GROUP_ANNOTATIONS}


class Asking:
    """Reads what `pod` asks for. Its `fellows` are the pods of its gang that have a Node."""

    def __init__(self, clients: Clients, cluster: Cluster, pod: Pod, fellows: Sequence[Pod]) -> None:
        self._clients, self._cluster, self._pod = clients, cluster, pod
        self._placed = [one.spec.node_name for one in fellows]
        self._group = next(filter(None, map(pod.metadata.annotations.get, GROUP_ANNOTATIONS)), "")
        self.demands: list[Demand] = []
        # Kueue gives a pod set one of these, and each has its own Topology.
        self.flavors: dict[str, tuple[Flavor, list[Demand]]] = {}
        # How many pods must start together, where the scheduler takes fewer than all.
        self.min_member = 0
        # What it waits for, if that is not room.
        self.awaits = ""

    async def read(self) -> "Asking":
        self.demands += self._affinity()
        await self._kueue()
        await self._kai()
        await self._volcano()
        return self

    def _affinity(self) -> Iterator[Demand]:
        pod, namespace = self._pod, self._pod.metadata.namespace
        terms = pod.spec.affinity.pod_affinity.required
        if not terms:
            return
        bound = (one for found in self._cluster.pods.values() for one in found)
        near = [one.spec.node_name for one in bound if all(term.matches(one, namespace) for term in terms)]
        if not near and not all(term.matches(pod, namespace) for term in terms):
            self.awaits = "their podAffinity names other pods, and none of those has a Node"
        for key, term in {term.topology_key: term for term in terms if term.topology_key != HOSTNAME}.items():
            yield Demand(key, self._cluster.values(key), near, owner=repr(term.label_selector))

    async def _kueue(self) -> None:
        notes = self._pod.metadata.annotations
        wanted = _wanted(
            notes.get(f"{KUEUE}podset-required-topology", ""),
            notes.get(f"{KUEUE}podset-slice-required-topology", ""),
            notes.get(f"{KUEUE}podset-slice-size", ""),
        )
        if not wanted:
            return
        owner = notes.get(f"{KUEUE}podset-group-name") or self._pod.metadata.labels.get(f"{KUEUE}podset", self._group)
        flavors, demands = await self._queues_flavors(), dict[str, list[Demand]]()
        for name, flavor in flavors.items():
            if (topology := flavor.topology_name) not in demands:
                keys = (await self._of_kueue(KUEUE_TOPOLOGIES, topology, _Topology)).keys
                usable = wanted if all(key in keys for key, _ in wanted) else []
                demands[topology] = [self._by_levels(key, size, keys, owner) for key, size in usable]
            if demands[topology]:
                self.flavors[name] = flavor, demands[topology]
        if not self.flavors:
            flaw = "no ResourceFlavor of its queue names a Topology with that level" if flavors else ""
            self.demands += [self._by_levels(key, size, (), owner, flaw) for key, size in wanted]

    async def _queues_flavors(self) -> dict[str, Flavor]:
        metadata = self._pod.metadata
        name = metadata.labels.get(QUEUE_LABEL) or (await self._job()).metadata.labels.get(QUEUE_LABEL, "")
        local = await self._of_kueue(LOCAL_QUEUES, name, _Queue, metadata.namespace)
        queue = await self._of_kueue(CLUSTER_QUEUES, local.cluster_queue, _Queue)
        names = [one.name for group in queue.resource_groups for one in group.flavors]
        return {name: await self._of_kueue(FLAVORS, name, Flavor) for name in names}

    async def _of_kueue(self, versions: Sequence[Resource], name: str, shape: type[T], namespace: str = "") -> T:
        for resource in versions:
            if found := await self._find(resource.within(namespace), name):
                return _spec(found, shape)
        return shape()

    async def _kai(self) -> None:
        metadata = self._pod.metadata
        is_kais = KAI_GROUP in metadata.annotations or "kai" in self._pod.spec.scheduler_name
        notes = ((await self._job()).metadata.annotations if is_kais else {}) | metadata.annotations
        asked = _Constraint(notes.get(f"{KAI}topology", ""), notes.get(f"{KAI}topology-required-placement", ""))
        if found := await self._find(KAI_POD_GROUPS.within(metadata.namespace), notes.get(KAI_GROUP, "")):
            group = _spec(found, _PodGroup)
            asked, self.min_member = group.topology_constraint, group.min_member
        segments = notes.get(f"{KAI}segment-topology-required-placement", "")
        wanted = _wanted(asked.required_topology_level, segments, notes.get(f"{KAI}segment-size", ""))
        if not (wanted and (name := asked.topology or notes.get(f"{KAI}topology"))):
            return
        # With no such CRD, the labels are all that there is to judge by.
        served = await self._all(KAI_TOPOLOGIES, _Object)
        levels = {one.metadata.name: _spec(one, _Topology).keys for one in served or ()}
        for key, size in wanted:
            flaw = "" if served is None else _kai_flaw(levels, name, key)
            self.demands.append(self._by_levels(key, size, levels.get(name, ()), self._group, flaw))

    def _by_levels(self, key: str, size: int, levels: Sequence[str], owner: str, flaw: str = "") -> Demand:
        """Kueue and KAI know a group by all its values from the top, and leave out a Node that lacks any level."""
        values, paths, left_out = self._cluster.values(key), dict[str, str](), dict[str, str]()
        from_top = levels[: levels.index(key) + 1] if key in levels else [key]
        for name in values:
            labels = self._cluster.nodes[name].metadata.labels
            if lacks := [level for level in levels if level not in labels]:
                left_out[name] = f"without the level {lacks[0]}"
            else:
                paths[name] = "/".join(map(labels.__getitem__, from_top))
        # One that is left out is named as a loss of a group with its value.
        near = {values[name]: path for name, path in paths.items()}
        paths |= {name: near.get(values[name], values[name]) for name in left_out}
        return Demand(key, paths, () if size else self._placed, size, left_out, flaw, owner=owner)

    async def _volcano(self) -> None:
        metadata, notes = self._pod.metadata, self._pod.metadata.annotations
        mode = notes.get("volcano.sh/network-topology-mode", "hard").lower()
        tier = _number(notes.get("volcano.sh/network-topology-highest-tier", ""))
        wanted = [(_Constraint(mode=mode, highest_tier_allowed=tier), 0)]
        if found := await self._find(VOLCANO_POD_GROUPS.within(metadata.namespace), notes.get(VOLCANO_GROUP, "")):
            group = _spec(found, _PodGroup)
            parts = (one for one in group.sub_group_policy if one.label_selector.matches(metadata.labels))
            wanted = [(group.network_topology, 0), *((one.network_topology, one.sub_group_size) for one in parts)]
            self.min_member = group.min_member
        for asked, size in wanted:
            if asked.mode != "soft" and (asked.highest_tier_name or asked.highest_tier_allowed):
                await self._by_tier(asked, size)

    async def _by_tier(self, asked: _Constraint, size: int) -> None:
        specs = {one.metadata.name: one.spec for one in await self._all(HYPERNODES, _HyperNode) or ()}
        tiers = {spec.tier_name: spec.tier for spec in specs.values() if spec.tier_name}
        if not (limit := asked.highest_tier_allowed or tiers.get(asked.highest_tier_name)):
            self.awaits = f"Volcano ignores the tier {one_line(asked.highest_tier_name)}, which no HyperNode has"
        elif limit <= max((spec.tier for spec in specs.values()), default=0):
            # Above the highest tier, Volcano has one HyperNode of its own with every Node.
            key = next((name for name, tier in tiers.items() if tier == limit), f"tier {limit}")
            groups, placed = _hypernodes_of(specs, limit), () if size else self._placed
            self.demands.append(Demand(key, groups, placed, size, is_label=False, owner=self._group))

    async def _job(self) -> _Object:
        metadata = self._pod.metadata
        owners = (
            one.name for one in metadata.owner_references or () if (one.api_version, one.kind) == ("batch/v1", "Job")
        )
        return await self._find(JOBS.within(metadata.namespace), next(owners, "")) or _Object()

    async def _find(self, resource: Resource, name: str) -> _Object | None:
        return await (await kube_client(self._clients)).find(resource, name, into=_Object) if name else None

    async def _all(self, resource: Resource, shape: Any) -> list[Any] | None:
        """`None` if the cluster has no such CRD."""
        try:
            return [one async for one in listed(self._clients, Scope(resource), shape)]
        except KubeError as error:
            if error.code != 404:
                raise
            return None


def _spec(found: _Object, shape: type[T]) -> T:
    try:
        return msgspec.convert(found.spec, shape)
    except msgspec.ValidationError as error:
        raise KubeError(f"cannot read the spec of {one_line(found.metadata.name)}: {error}") from error


def _wanted(whole: str, sliced: str, size: str) -> list[tuple[str, int]]:
    """Each level that is required, with the size of the slices that it must hold, or 0 for the whole gang."""
    return [(key, pods) for key, pods in ((whole, 0), (sliced, _number(size) or 1)) if key]


def _kai_flaw(levels: Mapping[str, Sequence[str]], name: str, key: str) -> str:
    if name not in levels:
        return f"KAI has no Topology {one_line(name)}" + (f", only {some(levels)}" if levels else "")
    return (
        "" if key in levels[name] else f"KAI's Topology {one_line(name)} has only the levels {some(levels[name], 16)}"
    )


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0


def _hypernodes_of(specs: Mapping[str, _HyperNodeSpec], limit: int) -> dict[str, str]:
    """Each Node's highest HyperNode at or below that tier. Only members that are listed by name count."""
    nodes: dict[str, list[str]] = {}
    for name in sorted((name for name in specs if specs[name].tier <= limit), key=lambda name: specs[name].tier):
        members = [(one.type, one.selector.exact_match.name) for one in specs[name].members if one.selector.exact_match]
        nodes[name] = [node for kind, one in members for node in ([one] if kind == "Node" else nodes.get(one, ()))]
    return {node: name for name, members in nodes.items() for node in members}
