"""Caches of the objects that sinks write: ConfigMaps and custom resources."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.cache import shared_cache
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import Stored
from pipeline.clients.kubernetes.snapshots import SnapshotCache
from pipeline.clients.kubernetes.stream import Scope


class KubeObject(Struct, frozen=True, gc=False):
    """Its status is left out, so a controller's updates wake nobody."""

    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: Mapping[str, Any]
    data: Mapping[str, str]
    deleting: bool


class _Object(Stored, frozen=True):
    spec: dict[str, Any] | None = None
    data: dict[str, str] | None = None


class ObjectCache(SnapshotCache[_Object, KubeObject]):
    """Writes go through it, so that it knows of them at once."""

    shape = _Object

    def slim(self, found: _Object) -> KubeObject:
        metadata, spec, data = found.metadata, found.spec or {}, found.data or {}
        deleting = metadata.deletion_timestamp is not None
        return KubeObject(metadata.name, metadata.uid, metadata.labels, metadata.annotations, spec, data, deleting)

    async def fetch(self, name: str) -> KubeObject:
        """Ask the server, for an object that the cache's selector hides."""
        client = await kube_client(self.clients)
        return self.slim(await client.request("get", self.resource, name, into=_Object))

    async def create(self, name: str, content: Mapping[str, Any]) -> KubeObject:
        header = {"apiVersion": self.resource.api_version, "kind": self.resource.kind}
        return await self._write("create", "", {**header, **_with_metadata(content, name=name)})

    async def patch(self, live: KubeObject, content: Mapping[str, Any]) -> KubeObject:
        return await self._write("patch", live.name, _with_metadata(content, uid=live.uid))

    async def delete(self, live: KubeObject) -> None:
        client = await kube_client(self.clients)
        await client.delete(self.resource, live.name, live.uid)
        if self.items.get(live.name) == live:
            self.forget(live.name)

    async def _write(self, verb: str, name: str, body: Mapping[str, Any]) -> KubeObject:
        client = await kube_client(self.clients)
        self.store(written := await client.request(verb, self.resource, name, into=_Object, body=body))
        return self.slim(written)


def _with_metadata(content: Mapping[str, Any], **more: str) -> dict[str, Any]:
    return {**content, "metadata": {**content.get("metadata", {}), **more}}


async def object_cache(clients: Clients, scope: Scope) -> ObjectCache:
    return await shared_cache(clients, ObjectCache, scope)
