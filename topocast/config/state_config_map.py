"""The state store in a ConfigMap, so that it follows the lease from replica to replica."""

import gzip
import time
import zlib
from typing import Any

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, Stored
from pipeline.errors import TopocastError
from pipeline.runtime.state import MAX_STATE_BYTES

KEY = "state.json.gz"
_CONFIG_MAP_BYTES = 1 << 20


class _ConfigMap(Struct, rename="camel"):
    metadata: dict[str, Any]
    api_version: str = CONFIG_MAPS.api_version
    kind: str = CONFIG_MAPS.kind
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


class ConfigMapBackend:
    def __init__(self, clients: Clients, name: str) -> None:
        self._clients, self._name = clients, name

    def __str__(self) -> str:
        return f"ConfigMap {self._name}"

    async def read(self) -> bytes | None:
        found = await self._fetch()
        stored = _take(found) if found else None
        if stored is None:
            return None
        try:
            return zlib.decompressobj(wbits=31).decompress(stored, MAX_STATE_BYTES)
        except zlib.error:
            # Left for the store to judge, and to set aside.
            return stored

    async def write(self, data: bytes) -> None:
        packed = await anyio.to_thread.run_sync(lambda: gzip.compress(data, compresslevel=6, mtime=0))
        found = await self._fetch() or _ConfigMap({"name": self._name})
        _take(found)
        found.binary_data[KEY] = packed
        await self._store(found)

    async def set_aside(self, data: bytes) -> str:
        aside = f"unreadable-{time.time_ns()}.json.gz"
        if (found := await self._fetch()) and (stored := _take(found)) is not None:
            found.binary_data[aside] = stored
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


def _take(config_map: _ConfigMap) -> bytes | None:
    """Remove the state and return it. An editor may have moved it among the text keys."""
    text = config_map.data.pop(KEY, None)
    return config_map.binary_data.pop(KEY, None) if text is None else text.encode()
