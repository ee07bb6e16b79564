"""A scheduler's own objects, which a sink reads if it may and does without if it may not."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.objects import KubeObject, ObjectCache, object_cache
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.clients.kubernetes.stream import Scope
from pipeline.errors import TopocastError
from pipeline.runtime.components import Wake

# How long plans take a CRD or permission to be still missing. Each look is a refusal in the API server's audit log.
ASK_AGAIN_SECONDS = 30.0


async def served_resource(clients: Clients, versions: Sequence[Resource]) -> Resource:
    """The group's own list of versions would not do: some of Kueue's have served one kind and not another."""
    client, missing = await kube_client(clients), []
    for resource in versions:
        try:
            await client.request("list", resource, into=Stored, query={"limit": "1"})
        except KubeError as error:
            if error.code != 404:
                raise
            missing.append(error)
        else:
            return resource
    raise missing[0]


class SchedulerObjects:
    def __init__(self, clients: Clients, versions: Sequence[Resource]) -> None:
        self.name = versions[0].full_name
        self.is_forbidden = False
        self._clients, self._versions = clients, versions
        self._cache: ObjectCache | None = None
        self._ask_at = 0.0
        self._asking, self._found = anyio.Lock(), anyio.Event()

    async def read(self) -> Mapping[str, KubeObject] | None:
        """`None` if the cluster has no such kind, or `is_forbidden`."""
        if not (cache := await self._find()):
            return None
        try:
            await cache.filled()
        except TopocastError:
            self._cache = None
            if await self._find():
                raise
            return None
        return cache.snapshot()

    async def watch(self, wake: Wake) -> None:
        """Follows them from when a plan has read them. It never fails: that plan, or the next, says what is wrong."""
        if self._cache:
            self._found.set()
        while True:
            await self._found.wait()
            self._found = anyio.Event()
            wake(drift=False)
            if cache := self._cache:
                with suppress(TopocastError):
                    await cache.follow(lambda old, new: wake(drift=False))
                self._cache = None
                wake(drift=False)

    async def _find(self) -> ObjectCache | None:
        async with self._asking:
            if not self._cache and anyio.current_time() >= self._ask_at:
                try:
                    resource = await served_resource(self._clients, self._versions)
                except KubeError as error:
                    if error.code not in (403, 404):
                        raise
                    self.is_forbidden, self._ask_at = error.code == 403, anyio.current_time() + ASK_AGAIN_SECONDS
                else:
                    self.is_forbidden, self._cache = False, await object_cache(self._clients, Scope(resource))
                    self._found.set()
            return self._cache
