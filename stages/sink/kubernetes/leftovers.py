"""Finds what a removed sink, or a whole installation, has left in Kubernetes, by its marks."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, NODES, KubeError, Metadata, Resource, Stored
from pipeline.clients.kubernetes.schedulers import HYPERNODES, KAI_TOPOLOGIES, KUEUE_TOPOLOGIES
from pipeline.clients.kubernetes.stream import ObjectStream, Scope
from pipeline.model.inventory import broker_mark
from pipeline.model.roster import machine_of
from pipeline.state.store import Memory, StateStore
from pipeline.text import counted
from stages.sink.kubernetes.layout import POOL_ANNOTATION
from stages.sink.kubernetes.marks import (
    ADOPTED,
    ADOPTED_ANNOTATION,
    INSTALLATION_LABEL,
    SINK_LABEL,
    Marks,
    adopted_memory,
    sink_in,
)
from stages.sink.kubernetes.nfd import FEATURES, GROUPS
from stages.sink.kubernetes.node_patch import node_patch
from stages.sink.kubernetes.slinky.dynamic import SPEC_ANNOTATION
from stages.sink.kubernetes.writes import Write

TOPOLOGIES = {"kueue": KUEUE_TOPOLOGIES, "kai": [KAI_TOPOLOGIES]}
# Each kind in the versions that may be served, the newest first.
_KINDS = [[FEATURES], [GROUPS], [HYPERNODES], *TOPOLOGIES.values(), [CONFIG_MAPS]]
_MARK_LABELS = (SINK_LABEL, INSTALLATION_LABEL)
_OWN_PREFIXES = ("topograph.run/", "topocast/")


class _Object(Stored, frozen=True):
    spec: dict[str, Any] | None = None


class Deletion(Write, frozen=True, kw_only=True):
    resource: Resource
    metadata: Metadata

    def describe(self) -> str:
        return f"delete {self.target}"

    async def make(self, clients: Clients) -> None:
        await (await kube_client(clients)).delete(self.resource, self.metadata.name, self.metadata.uid)


class Stripping(Write, frozen=True, kw_only=True):
    """Takes our part out of an object that stays."""

    resource: Resource
    metadata: Metadata
    labels: Collection[str] = ()
    keys: Collection[str] = ()

    def describe(self) -> str:
        return "\n".join(
            [self.target, *(f"- label {key}" for key in self.labels), *(f"- key {key}" for key in self.keys)]
        )

    async def make(self, clients: Clients) -> None:
        own = [key for key in self.metadata.annotations if self.labels and key.startswith(_OWN_PREFIXES)]
        metadata = {"uid": self.metadata.uid, "labels": dict.fromkeys(self.labels), "annotations": dict.fromkeys(own)}
        body = {"metadata": metadata} | {part: dict.fromkeys(self.keys) for part in ("data", "binaryData") if self.keys}
        await (await kube_client(clients)).request("patch", self.resource, self.metadata.name, into=Stored, body=body)


class Leftovers(Struct):
    writes: list[Write] = []
    notes: list[str] = []
    # The kinds that may not be listed.
    unread: list[str] = []


class _Owner:
    """Judges marks. One of the first release names no installation, so the sink's own memory has to decide."""

    def __init__(self, marks: Marks, memory: Memory, *, has_own_marks: bool) -> None:
        resources = [NODES, *(versions[0] for versions in _KINDS)]
        self._adopted = {one.plural: adopted_memory(memory, one).recall(set[str]) for one in resources}
        self._marks = marks
        self._ran_since_upgrade = has_own_marks or any(known is not None for known in self._adopted.values())
        self.assumed = 0

    def has_legacy(self, resource: Resource, uid: str) -> bool:
        if self._ran_since_upgrade:
            return machine_of(uid) in (self._adopted[resource.plural] or ())
        self.assumed += 1
        return True

    def has_object(self, resource: Resource, found: Metadata) -> bool:
        marks = self._marks
        return marks.is_on(found.labels) or (marks.is_legacy_on(found.labels) and self.has_legacy(resource, found.uid))

    def marks_on(self, node: KubeNode) -> list[str]:
        marks = self._marks
        is_legacy = marks.legacy_annotation in node.annotations and self.has_legacy(NODES, node.uid)
        return [marks.annotation] * (marks.annotation in node.annotations) + [marks.legacy_annotation] * is_legacy


async def find_leftovers(
    clients: Clients, marks: Marks, memory: Memory, kept: Collection[tuple[str, str]]
) -> Leftovers:
    """`kept` has the API group and name of each Topology that a configured sink shares, whosever mark it bears."""
    result, nodes = Leftovers(), await node_cache(clients)
    await nodes.filled()
    marked = [node for _, node in sorted(nodes.items.items()) if marks.sink in map(sink_in, node.annotations)]
    objects = await _marked_objects(clients, f"{SINK_LABEL}={marks.sink}", result)
    has_own_marks = any(marks.annotation in node.annotations for node in marked)
    has_own_marks |= any(marks.is_on(found.metadata.labels) for _, found in objects)
    owner = _Owner(marks, memory, has_own_marks=has_own_marks)

    own_nodes = [(node, own) for node in marked if (own := owner.marks_on(node))]
    own_objects = [(resource, found) for resource, found in objects if owner.has_object(resource, found.metadata)]
    result.writes += (write for node, own in own_nodes if (write := _unmarking(node, own)))
    result.writes += _deletions(own_objects, kept, result.notes)
    if others := len(marked) + len(objects) - len(own_nodes) - len(own_objects):
        result.notes.append(
            f"another installation's sink of this name has marked {counted(others, 'object')}, left alone here; "
            "if that installation is the one meant, use its config, and set POD_NAMESPACE to its namespace"
        )
    if owner.assumed:
        result.notes.append(
            f"the marks on {counted(owner.assumed, 'object')} are from release 0.1.0 and name no installation; "
            "make sure that no other installation has a sink of this name"
        )
    return result


async def find_all_leftovers(clients: Clients, installation: str, store: StateStore) -> Leftovers:
    """A mark that names no installation counts only where the state says that a sink has adopted it."""
    result, nodes = Leftovers(), await node_cache(clients)
    await nodes.filled()
    owners = [
        _Owner(Marks.of(name, installation), store.memory("sink", name), has_own_marks=True)
        for name in {key.partition("/")[2] for key in store.state.memories if key.startswith(ADOPTED)}
    ]
    prefix, brokers = Marks.of("", installation).annotation, broker_mark(installation)
    for _, node in sorted(nodes.items.items()):
        own = {mark for mark in node.annotations if mark.startswith(prefix) or mark == brokers}
        if write := _unmarking(node, own.union(*(owner.marks_on(node) for owner in owners)), brokers):
            result.writes.append(write)
    objects = [
        (resource, found)
        for resource, found in await _marked_objects(clients, SINK_LABEL, result)
        if found.metadata.labels.get(INSTALLATION_LABEL) == installation
        or any(owner.has_object(resource, found.metadata) for owner in owners)
    ]
    result.writes += _deletions(objects, (), result.notes)
    result.writes += (
        Stripping(_target(kind, found.metadata), resource=kind, metadata=found.metadata, labels=_MARK_LABELS)
        for kind, found in objects
        if kind.kind == CONFIG_MAPS.kind
    )
    return result


async def _marked_objects(clients: Clients, selector: str, result: Leftovers) -> list[tuple[Resource, _Object]]:
    return [found for versions in _KINDS for found in await _of_kind(clients, versions, selector, result)]


async def _of_kind(
    clients: Clients, versions: list[Resource], selector: str, result: Leftovers
) -> list[tuple[Resource, _Object]]:
    client = await kube_client(clients)
    for resource in versions:
        stream = ObjectStream(Scope(resource, selector), _Object)
        try:
            listed = [found async for found in stream.list(client) if not found.metadata.deletion_timestamp]
            return [(resource.within(found.metadata.namespace), found) for found in listed]
        except KubeError as error:
            if error.code == 403:
                # A ConfigMap is never deleted, so nothing is missed by not seeing it.
                result.unread += [resource.full_name] * (resource != CONFIG_MAPS)
                break
            if error.code != 404:
                raise
    return []


def _unmarking(node: KubeNode, own: Collection[str], brokers: str = "") -> Write | None:
    """A key that another sink has written too, as after a sink was renamed, stays."""
    listed: Mapping[str, list[str]] = {key: text.split(",") for key, text in node.annotations.items() if sink_in(key)}
    theirs = {key for mark, keys in listed.items() if mark not in own for key in keys}
    keys = {key for mark in own for key in listed[mark]} - theirs
    # A broker runs on the Node itself, so its word is taken for no more than it may write.
    of_broker = set(listed.get(brokers, ()))
    annotations = keys & {SPEC_ANNOTATION, *(key for key in of_broker if key.startswith(_OWN_PREFIXES))}
    labels = keys - of_broker - {SPEC_ANNOTATION}
    return node_patch(node, labels=dict.fromkeys(labels), annotations=dict.fromkeys([*own, *annotations]))


def _deletions(
    objects: list[tuple[Resource, _Object]], kept: Collection[tuple[str, str]], notes: list[str]
) -> Iterator[Write]:
    # Volcano can crash on a HyperNode whose member is gone, so each waits for the parents that list it.
    parents: dict[str, set[str]] = {}
    for resource, found in objects:
        for member in (found.spec or {}).get("members", ()) if resource == HYPERNODES else ():
            if member.get("type") == "HyperNode":
                name = member.get("selector", {}).get("exactMatch", {}).get("name", "")
                parents.setdefault(name, set()).add(_target(resource, found.metadata))
    for resource, found in objects:
        metadata, target = found.metadata, _target(resource, found.metadata)
        if resource.kind == CONFIG_MAPS.kind:
            notes.append(f"{target} stays, since Slurm may not start without its topology file")
        elif any(group == resource.group and _is_named_for(metadata, name) for group, name in kept):
            notes.append(f"{target} stays, since a sink of this config keeps it")
        elif ADOPTED_ANNOTATION in metadata.annotations:
            notes.append(f"{target} stays, without its marks, since topocast did not make it")
            yield Stripping(target, resource=resource, metadata=metadata, labels=_MARK_LABELS)
        elif resource == HYPERNODES:
            step, needs = -(found.spec or {}).get("tier", 0), frozenset(parents.get(metadata.name, ()))
            yield Deletion(target, resource=resource, metadata=metadata, step=step, needs=needs)
        else:
            # Before the labels that a Topology names.
            yield Deletion(target, resource=resource, metadata=metadata, step=-1)


def _is_named_for(found: Metadata, name: str) -> bool:
    """A sink keeps the Topology of its `name`, and one for each pool that has more levels."""
    return found.name == name or (bool(found.annotations.get(POOL_ANNOTATION)) and found.name.startswith(f"{name}-"))


def _target(resource: Resource, metadata: Metadata) -> str:
    kind = f"{resource.kind}.{resource.group}" if resource.plural == "topologies" else resource.kind
    return f"{kind} {metadata.namespace}/{metadata.name}" if metadata.namespace else f"{kind} {metadata.name}"
