"""Removes all that an installation has in Kubernetes, once no server is left to write it back."""

import time
from datetime import datetime

import anyio
from msgspec import Raw, Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import CONFIG_MAPS, Stored
from pipeline.errors import TopocastError
from pipeline.state import config_map
from pipeline.state.backend import Server
from pipeline.state.lock import lock_state
from stages.sink.kubernetes.leftovers import Deletion, Leftovers, Stripping, find_all_leftovers
from stages.sink.kubernetes.writes import Write, write_all
from topocast.config.loading import Config
from topocast.service import kubernetes_status
from topocast.service.election import LEASE_SECONDS, LEASES, POLL_SECONDS, RENEW_SECONDS

_OWN_KEYS = (kubernetes_status.KEY, config_map.KEY, config_map.HISTORY_KEY)


class _Term(Struct, frozen=True, rename="camel"):
    holder_identity: str | None = None
    renew_time: datetime | None = None


class _Lease(Stored, frozen=True):
    spec: _Term = _Term()


class _ConfigMap(Stored, frozen=True):
    data: dict[str, Raw] = {}
    binary_data: dict[str, Raw] = {}


async def remove_all(config: Config, remove: bool, clients: Clients) -> Leftovers:
    """The state goes last, and only if all else has gone, since a second try needs it."""
    if remove:
        await _require_stopped(config, clients)
    store = config.state_store(clients, read_only=True)
    await store.load()
    if store.trouble.error:
        raise TopocastError(f"the state says what the sinks owned, and cannot be read: {store.trouble.error}")
    found = await find_all_leftovers(clients, await config.installation(clients), store)
    own = [] if found.unread else await _own_objects(config, clients)
    if remove:
        await write_all(clients, found.writes)
        await write_all(clients, own)
    found.writes += own
    return found


async def _own_objects(config: Config, clients: Clients) -> list[Write]:
    client, settings, writes = await kube_client(clients), config.settings, list[Write]()
    maps, leases = CONFIG_MAPS.within(client.namespace), LEASES.within(client.namespace)
    for name in filter(None, (settings.status_config_map, settings.state_config_map)):
        if found := await client.find(maps, name, into=_ConfigMap):
            target, keys = f"ConfigMap {client.namespace}/{name}", [*found.data, *found.binary_data]
            ours = [key for key in keys if key in _OWN_KEYS or key.startswith(config_map.ASIDE_PREFIX)]
            if ours == keys:
                writes.append(Deletion(target, resource=maps, metadata=found.metadata))
            elif ours:
                writes.append(Stripping(target, resource=maps, metadata=found.metadata, keys=ours))
    if (name := settings.leader_election.lease) and (lease := await client.find(leases, name, into=Stored)):
        writes.append(Deletion(f"Lease {client.namespace}/{name}", resource=leases, metadata=lease.metadata))
    return writes


async def _require_stopped(config: Config, clients: Clients) -> None:
    settings = config.settings
    if name := settings.leader_election.lease:
        is_running = await _is_in_use(clients, name)
    else:
        try:
            if settings.state_config_map:
                await config_map.ConfigMapBackend(clients, settings.state_config_map).claim(Server("", "", "prune"))
            elif config.state_path().parent.exists():
                lock_state(config.state_path(), "")
            is_running = False
        except TopocastError as error:
            if not (is_running := error.status == 409):
                raise
    if is_running:
        raise TopocastError(
            "a server of this installation is running, and would write everything back; "
            "stop it first, as helm uninstall does",
            status=409,
        )


async def _is_in_use(clients: Clients, name: str) -> bool:
    """Watch the lease until a leader would have renewed it, or a standby taken it."""
    client = await kube_client(clients)

    async def term() -> _Term:
        return (await client.find(LEASES.within(client.namespace), name, into=_Lease) or _Lease()).spec

    first = await term()
    left = (
        first.renew_time.timestamp() + LEASE_SECONDS - time.time() if first.holder_identity and first.renew_time else 0
    )
    until = anyio.current_time() + min(max(left, 0), LEASE_SECONDS) + RENEW_SECONDS + POLL_SECONDS
    while anyio.current_time() < until:
        await anyio.sleep(POLL_SECONDS / 2)
        if (now := await term()) != first:
            # A leader that stops gives the lease up, and a standby may yet take it.
            return bool(now.holder_identity) or await _is_in_use(clients, name)
    return False
