"""One writer among replicas, chosen by a Kubernetes Lease. No replica trusts another's clock."""

import os
import socket
from datetime import UTC, datetime
from functools import partial
from secrets import token_hex
from typing import Any

import anyio
from msgspec import Struct

from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import KubeError, Resource
from pipeline.errors import Failure
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log
from topocast.service.service import Service, reachable

LEASE_SECONDS = 15
# The leader stops this long after it sent its last good renewal, which leaves writes in flight time to land.
STOP_SECONDS = 10.0
RENEW_SECONDS = 2.0
POLL_SECONDS = 1.0
_REQUEST_SECONDS = 4.0
_RELEASE_SECONDS = 1.5

LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease")
URL_ANNOTATION = "topocast/url"
KEY_ANNOTATION = "topocast/peer-key"


class _Lease(Struct, frozen=True):
    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}

    @property
    def holder(self) -> str:
        return self.spec.get("holderIdentity") or ""


async def run_leader_election(service: Service, url: str) -> None:
    """Run the service whenever this replica holds the lease. `url` is where it listens."""
    await _Elector(service, reachable(url)).run()


class _Elector:
    def __init__(self, service: Service, url: str) -> None:
        self._service, self._url = service, url
        self._name = service.config.settings.leader_election.lease
        self._identity = f"{os.environ.get('POD_NAME') or socket.gethostname()}_{token_hex(4)}"
        self._lease: _Lease | None = None
        self._changed_at = 0.0

    async def run(self) -> None:
        try:
            while True:
                asked_at = anyio.current_time()
                if await self._claim():
                    await self._lead(until=asked_at + STOP_SECONDS)
                await anyio.sleep(POLL_SECONDS)
        finally:
            if self._lease and self._lease.holder == self._identity:
                with anyio.CancelScope(shield=True):
                    await attempt(self._release, what="releasing the lease", timeout=_RELEASE_SECONDS)

    async def _lead(self, until: float) -> None:
        log.info("this replica leads", lease=self._name, identity=self._identity)
        self._service.is_leader = True
        try:
            async with anyio.create_task_group() as term:
                term.cancel_scope.deadline = self._service.term_ends = until
                term.start_soon(self._service.run)
                renewed: bool | None = True
                while renewed is not False:
                    await anyio.sleep(RENEW_SECONDS if renewed else POLL_SECONDS)
                    asked_at = anyio.current_time()
                    if renewed := await self._claim():
                        term.cancel_scope.deadline = self._service.term_ends = asked_at + STOP_SECONDS
                # Another replica has the lease already, so not even a last save may follow.
                self._service.is_leader = False
                term.cancel_scope.cancel()
        finally:
            self._service.is_leader = False
        log.warning("this replica could not keep the lease, and stands by", lease=self._name)

    async def _claim(self) -> bool | None:
        """Whether the lease is ours now; `None` if the API server did not say."""
        result = await attempt(self._take_if_free, what=f"asking for the lease {self._name}", timeout=_REQUEST_SECONDS)
        error = result.message if isinstance(result, Failure) else None
        if error and error != self._service.lease_error:
            log.warning("the lease cannot be read or written", error=error)
        self._service.lease_error = error
        return None if isinstance(result, Failure) else result

    async def _take_if_free(self) -> bool:
        lease = self._lease if self._service.is_leader and not self._service.lease_error else await self._read()
        if lease and lease.holder not in ("", self._identity):
            lasts = lease.spec.get("leaseDurationSeconds") or LEASE_SECONDS
            if anyio.current_time() - self._changed_at < lasts:
                self._service.leader_url = lease.metadata.get("annotations", {}).get(URL_ANNOTATION)
                self._service.leader_key = lease.metadata.get("annotations", {}).get(KEY_ANNOTATION, "")
                return False
        self._service.leader_url = None
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        if not lease or lease.holder != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": lease.spec.get("leaseTransitions", 0) + 1 if lease else 0}
        try:
            await self._write(lease, spec)
        except KubeError as error:
            if error.code != 409:
                raise
            # Someone wrote first. If that was only an edit to its labels, the lease is still ours.
            current = await self._read()
            if not current or current.holder != self._identity:
                return False
            await self._write(current, spec)
        return True

    async def _release(self) -> None:
        # A renewal may have been cut off after it landed, so the version is read afresh.
        if (lease := await self._read()) and lease.holder == self._identity:
            await self._write(lease, {"holderIdentity": ""})

    async def _read(self) -> _Lease | None:
        client = await kube_client(self._service.clients)
        lease = await client.find(LEASES.within(client.namespace), self._name, into=_Lease, paced=False)
        if lease is None and self._lease and self._lease.holder not in ("", self._identity):
            # Deleting the object does not stop its holder, who may write until the term ends.
            return self._lease if anyio.current_time() - self._changed_at < LEASE_SECONDS else None
        if lease and (not self._lease or lease.spec != self._lease.spec):
            self._changed_at = anyio.current_time()
        self._lease = lease
        return lease

    async def _write(self, lease: _Lease | None, spec: dict[str, Any]) -> None:
        """The version in the old lease's metadata makes this fail if anyone else has written since."""
        client = await kube_client(self._service.clients)
        metadata: dict[str, Any] = lease.metadata if lease else {"name": self._name}
        own = {URL_ANNOTATION: self._url, KEY_ANNOTATION: self._service.peer_key}
        body = {
            "apiVersion": LEASES.api_version,
            "kind": LEASES.kind,
            "metadata": metadata | {"annotations": metadata.get("annotations", {}) | own},
            "spec": (lease.spec if lease else {}) | spec,
        }
        send = partial(client.request, into=_Lease, body=body, paced=False)
        resource = LEASES.within(client.namespace)
        self._lease = await (send("update", resource, self._name) if lease else send("create", resource))
