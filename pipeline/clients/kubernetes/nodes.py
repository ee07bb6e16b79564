"""The one Node cache. It watches all Nodes and leaves selectors to its readers."""

from collections.abc import Mapping
from datetime import datetime
from sys import intern
from typing import Any

from msgspec import Raw, Struct, field
from msgspec.json import Decoder
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.clients.kubernetes.cache import Caches, shared_cache
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import NODES, Condition, KubeError, Metadata, Stored, is_ready
from pipeline.clients.kubernetes.snapshots import SnapshotCache
from pipeline.clients.kubernetes.stream import ObjectStream, Scope

# New values by key. `None` removes the key.
Edits = Mapping[str, str | None]

_decode_texts = Decoder(dict[str, str]).decode
_TAINT_TRIES = 10
# GPU Feature Discovery takes these away while it restarts, though the machine's GPUs stay what they are.
_OF_THE_GPUS = tuple(f"nvidia.com/gpu.{name}" for name in ("product", "family", "machine", "count", "memory"))
_NONE: Mapping[str, str] = {}


class KubeNode(Struct, frozen=True, gc=False):
    """What we keep of a Node. Nothing here changes with a heartbeat."""

    name: str
    uid: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    provider_id: str = ""
    ready: bool = True
    deleting: bool = False
    has_gpus: bool = False
    cordoned: bool = False
    # The keys of its taints.
    taints: tuple[str, ...] = ()
    # In seconds since the epoch.
    created: float = 0.0
    # The labels about its GPUs that it has had, and now lacks.
    lapsed: Mapping[str, str] = {}

    @property
    def lasting_labels(self) -> Mapping[str, str]:
        return {**self.lapsed, **self.labels} if self.lapsed else self.labels

    def matches(self, selector: Mapping[str, str]) -> bool:
        return not selector or selector.items() <= self.lasting_labels.items()


class _Metadata(Metadata, frozen=True):
    labels: Raw = Raw(b"{}")  # type: ignore[assignment]
    annotations: Raw = Raw(b"{}")  # type: ignore[assignment]
    creation_timestamp: datetime | None = None


class _Tags(Struct, frozen=True, gc=False):
    """A Node's labels and annotations, with a hash of the JSON that they came from."""

    digest: int
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    lapsed: Mapping[str, str]


class _Spec(Struct, frozen=True, gc=False):
    provider_id: str = field(name="providerID", default="")
    unschedulable: bool = False
    taints: list[dict[str, Any]] | None = None


class _Capacity(Struct, frozen=True, gc=False):
    nvidia: str = field(name="nvidia.com/gpu", default="0")
    amd: str = field(name="amd.com/gpu", default="0")


_NO_GPUS = _Capacity()


class _Status(Struct, frozen=True, gc=False):
    capacity: _Capacity = _NO_GPUS
    conditions: list[Condition] | None = None


class _Node(Stored, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


class NodeCache(SnapshotCache[_Node, KubeNode]):
    shape = _Node

    def __init__(self, owner: Caches, scope: Scope) -> None:
        super().__init__(owner, scope)
        self._writing: dict[str, list[tuple[Edits, Edits]]] = {}
        self._tags: dict[str, _Tags] = {}

    def slim(self, found: _Node) -> KubeNode:
        metadata, tags = found.metadata, self._tags_of(found.metadata)
        return KubeNode(
            metadata.name,
            metadata.uid,
            tags.labels,
            tags.annotations,
            found.spec.provider_id,
            # A Node that no kubelet has reported on is not known to be down.
            is_ready(found.status.conditions, default=True),
            metadata.deletion_timestamp is not None,
            # With dynamic resource allocation, GPUs are no part of the capacity.
            found.status.capacity != _NO_GPUS or tags.labels.get("nvidia.com/gpu.present") == "true",
            found.spec.unschedulable,
            tuple(intern(taint["key"]) for taint in found.spec.taints) if found.spec.taints else (),
            metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0,
            tags.lapsed,
        )

    def _tags_of(self, metadata: _Metadata) -> _Tags:
        """Decoding and comparing labels would be most of what a heartbeat costs, and it changes none."""
        digest = hash((bytes(metadata.labels), bytes(metadata.annotations)))
        tags = self._tags.get(metadata.name)
        if not tags or tags.digest != digest or tags.uid != metadata.uid:
            # Most labels are the same on every Node.
            labels = {intern(key): intern(value) for key, value in _decode_texts(metadata.labels).items()}
            annotations = {intern(key): text for key, text in _decode_texts(metadata.annotations).items()}
            had = {**tags.lapsed, **tags.labels} if tags and tags.uid == metadata.uid else _NONE
            lapsed = {key: had[key] for key in _OF_THE_GPUS if key in had and key not in labels} or _NONE
            tags = self._tags[metadata.name] = _Tags(digest, metadata.uid, labels, annotations, lapsed)
        return tags

    def _change(self, key: str, old: KubeNode | None, new: KubeNode | None) -> None:
        if new is None:
            self._tags.pop(key, None)
        super()._change(key, old, new)

    async def patch(self, name: str, uid: str, labels: Edits, annotations: Edits) -> None:
        """Edit that very Node. One that was deleted meanwhile, or replaced by another of its name, is left alone."""
        client = await kube_client(self.clients)
        edits = {"labels": labels, "annotations": annotations}
        body = {"metadata": {"uid": uid} | {part: values for part, values in edits.items() if values}}
        self._writing.setdefault(name, []).append((labels, annotations))
        try:
            self.store(await client.request("patch", NODES, name, into=_Node, body=body))
        except KubeError as error:
            if error.code != 404 and "metadata.uid" not in error.detail:
                raise
        finally:
            self._writing[name].remove((labels, annotations))
            if not self._writing[name]:
                del self._writing[name]

    async def remove_taint(self, name: str, uid: str, key: str, *, if_labelled: Mapping[str, str]) -> None:
        """Taints can only be written as a whole list, so the write is tied to the version that the list was read at."""
        client = await kube_client(self.clients)
        stream = ObjectStream(Scope(NODES, fields=f"metadata.name={name}"), _Node)
        for tries_left in reversed(range(_TAINT_TRIES)):
            found = [one async for one in stream.list(client) if one.metadata.uid == uid]
            if not found or key not in (node := self.slim(found[0])).taints or not node.matches(if_labelled):
                return
            others = [taint for taint in found[0].spec.taints or () if taint["key"] != key]
            body = {"metadata": {"resourceVersion": found[0].metadata.resource_version}, "spec": {"taints": others}}
            try:
                self.store(await client.request("patch", NODES, name, into=_Node, body=body))
                return
            except KubeError as error:
                if error.code not in (404, 409) or not tries_left:
                    raise

    def with_own_edits(self, old: KubeNode, new: KubeNode) -> KubeNode:
        """For listeners: `old` with our own part of the change made, so that what still differs is someone else's."""
        for labels, annotations in self._writing.get(new.name, ()):
            old = replace(
                old,
                labels=_landed(old.labels, labels, new.labels),
                annotations=_landed(old.annotations, annotations, new.annotations),
            )
        return old


def _landed(old: Mapping[str, str], edits: Edits, new: Mapping[str, str]) -> dict[str, str]:
    merged = {**old, **{key: value for key, value in edits.items() if new.get(key) == value}}
    return {key: value for key, value in merged.items() if value is not None}


async def node_cache(clients: Clients) -> NodeCache:
    return await shared_cache(clients, NodeCache, Scope(NODES))
