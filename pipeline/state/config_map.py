"""The state store in a ConfigMap, so that it follows the lease from replica to replica."""

import gzip
import time
import zlib
from contextlib import suppress
from typing import Any

import anyio
import msgspec
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, Stored
from pipeline.clients.kubernetes.stream import ObjectStream, Scope
from pipeline.errors import TopocastError
from pipeline.state.backend import MAX_STATE_BYTES, Backend, Server
from pipeline.state.history import History
from pipeline.supervision import attempt

KEY = "state.json.gz"
HISTORY_KEY = "history.msgpack"
ASIDE_PREFIX = "unreadable-"
SERVER_ANNOTATION = "topocast/server"
SERVER_HEADER = "X-Topocast-Server"
_CONFIG_MAP_BYTES = 1 << 20
_SPARE_BYTES = 4096
_REWATCH_SECONDS = 60.0


class _ConfigMap(Struct, rename="camel"):
    metadata: dict[str, Any]
    api_version: str = CONFIG_MAPS.api_version
    kind: str = CONFIG_MAPS.kind
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class ConfigMapBackend(Backend):
    def __init__(self, clients: Clients, name: str, history: History | None = None) -> None:
        self._clients, self._name, self._history = clients, name, history
        self._server: Server | None = None
        # Whether it held a state when it was last read or written, and whether a watch shows that it still does.
        self._has_state = self._is_watched = False

    def __str__(self) -> str:
        return f"ConfigMap {self._name}"

    async def read(self) -> bytes | None:
        found = await self._fetch()
        dumped = found.binary_data.get(HISTORY_KEY, b"") if found else b""
        if self._history and not await anyio.to_thread.run_sync(self._history.database.load, dumped):
            self._history.trouble.lost(f"the history in {self} is damaged, and revisions are lost")
        stored = _take(found) if found else None
        self._has_state = stored is not None
        if stored is None:
            return None
        try:
            return zlib.decompressobj(wbits=31).decompress(stored, MAX_STATE_BYTES)
        except zlib.error:
            # Left for the store to judge, and to set aside.
            return stored

    async def write(self, data: bytes) -> None:
        # The fastest level is enough for all but the largest clusters, and every sink waits for this.
        level = 1 if len(data) < _CONFIG_MAP_BYTES else 6
        packed = await anyio.to_thread.run_sync(lambda: gzip.compress(data, compresslevel=level, mtime=0))
        found = await self._fetch() or _ConfigMap({"name": self._name})
        _take(found)
        found.binary_data[KEY] = packed
        if self._history:
            found.binary_data.pop(HISTORY_KEY, None)
            room = _CONFIG_MAP_BYTES - _SPARE_BYTES - sum(map(len, [*found.binary_data.values(), *found.data.values()]))
            if dumped := await anyio.to_thread.run_sync(self._history.database.dump, room):
                found.binary_data[HISTORY_KEY] = dumped
        if self._server:
            found.metadata.setdefault("annotations", {})[SERVER_ANNOTATION] = msgspec.json.encode(self._server).decode()
        await self._store(found)
        self._has_state = True

    async def is_gone(self) -> bool:
        if self._is_watched or not self._has_state:
            return False
        found = await self._fetch()
        return not found or _take(found) is None

    async def watch(self) -> None:
        """Spares `is_gone` its request, so that a server at rest makes none."""
        while True:
            await attempt(self._follow, what=f"watching {self}")
            self._is_watched = False
            await anyio.sleep(_REWATCH_SECONDS)

    async def _follow(self) -> None:
        client = await kube_client(self._clients)
        stream = ObjectStream(Scope(CONFIG_MAPS.within(client.namespace), fields=f"metadata.name={self._name}"), Stored)
        self._is_watched = bool([found async for found in stream.list(client)])

        def receive(_: Stored, is_deleted: bool) -> None:
            self._is_watched = not is_deleted

        while True:
            await stream.watch(client, opened=lambda: None, receive=receive)

    async def claim(self, server: Server) -> bool:
        """A ConfigMap has no lock, so the server that last wrote it is asked whether it is still running."""
        found = await self._fetch()
        with suppress(msgspec.DecodeError):
            mark = found.metadata.get("annotations", {}).get(SERVER_ANNOTATION, "") if found else ""
            if (other := msgspec.json.decode(mark, type=Server)).id != server.id and await _is_running(other):
                raise TopocastError(
                    f"another server ({other.url}) is using the state in {self}; stop it, give this one a "
                    "stateConfigMap of its own, or give both the same leaderElection.lease",
                    status=409,
                )
        self._server = server
        return not server.lease

    async def set_aside(self, data: bytes) -> str:
        aside = f"{ASIDE_PREFIX}{time.time_ns()}.json.gz"
        if (found := await self._fetch()) and (stored := _take(found)) is not None:
            found.binary_data[aside], self._has_state = stored, False
            await self._store(found)
        return f"key {aside} of {self}"

    async def _fetch(self) -> _ConfigMap | None:
        # Not paced: a snapshot waits for this, and must not queue behind a sink's thousands of patches.
        client = await kube_client(self._clients)
        return await client.find(CONFIG_MAPS.within(client.namespace), self._name, into=_ConfigMap, paced=False)

    async def _store(self, config_map: _ConfigMap) -> None:
        if sum(map(len, config_map.binary_data.values())) > _CONFIG_MAP_BYTES:
            raise TopocastError(f"the state does not fit in {self}; remove its unreadable-* keys, or use stateFile")
        client = await kube_client(self._clients)
        verb, name = ("update", self._name) if "resourceVersion" in config_map.metadata else ("create", "")
        await client.request(
            verb, CONFIG_MAPS.within(client.namespace), name, into=Stored, body=config_map, paced=False
        )


async def _is_running(server: Server) -> bool:
    import aiohttp

    with suppress(aiohttp.ClientError, TimeoutError, ValueError):
        # Nothing secret is sent, and no certificate names a pod's address.
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=2)) as session,
            session.get(f"{server.url}/healthz", ssl=False, allow_redirects=False) as reply,
        ):
            return reply.headers.get(SERVER_HEADER) == server.id
    return False


def _take(config_map: _ConfigMap) -> bytes | None:
    """Remove the state and return it. An editor may have moved it among the text keys."""
    text = config_map.data.pop(KEY, None)
    return config_map.binary_data.pop(KEY, None) if text is None else text.encode()
