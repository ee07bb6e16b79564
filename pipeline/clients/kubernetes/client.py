"""Requests to the API server. Replies stay raw until msgspec decodes the fields that the caller's struct names."""

import socket
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec

from pipeline.clients import Clients
from pipeline.clients.kubernetes.credentials import Credentials, load_credentials
from pipeline.clients.kubernetes.pacing import Pace
from pipeline.clients.kubernetes.resources import KubeError, Resource, Status, Stored, refusal
from pipeline.clients.retries import retry_after
from pipeline.telemetry.metrics import Metric
from pipeline.telemetry.tracing import child_span
from pipeline.text import one_line

if TYPE_CHECKING:
    import aiohttp

T = TypeVar("T")

REQUEST_SECONDS = 30.0
CONNECT_SECONDS = 10.0
MAX_REPLY_BYTES = 256 << 20
MAX_EVENT_BYTES = 32 << 20
MAX_THROTTLED_TRIES = 10
# Waking up costs more than an event does, so a watch that has no backlog lets a few events gather.
_GATHER_SECONDS = 0.03
# Nearly all that asyncio reads at once.
_BACKLOG_BYTES = 230_000

_METHODS = {"get": "GET", "list": "GET", "create": "POST", "update": "PUT", "patch": "PATCH", "delete": "DELETE"}
_REQUESTS = Metric(
    "Counter", "topocast_kubernetes_requests", "Replies from the Kubernetes API server.", ("verb", "resource", "code")
)


class KubeClient:
    def __init__(self, session: "aiohttp.ClientSession", credentials: Credentials, pace: Pace) -> None:
        self.session = session
        self._credentials, self.pace = credentials, pace
        self._loading = anyio.Lock()

    @property
    def namespace(self) -> str:
        """The namespace that this process runs in."""
        return self._credentials.namespace

    async def request(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        *,
        into: type[T],
        body: object = None,
        query: Mapping[str, str] | None = None,
        timeout: float = REQUEST_SECONDS,
        paced: bool = True,
    ) -> T:
        """`verb` is RBAC's word for it, and a patch is a JSON merge patch. Raises `KubeError`.

        A request that is not `paced` waits for nothing, neither the rate limit nor a `Retry-After`.
        """
        action = f"{verb} {resource.describe(name)}"
        headers = {"Content-Type": "application/merge-patch+json" if verb == "patch" else "application/json"}
        data = None if body is None else msgspec.json.encode(body)
        with child_span("topocast.request", {"topocast.request": action}):
            for _ in range(MAX_THROTTLED_TRIES):
                async with self.pace.slot() if paced else nullcontext():
                    with self.failures_of(action, timeout):
                        async with await self._send(_METHODS[verb], resource.path(name), query, headers, data) as reply:
                            content = await _read(reply)
                _REQUESTS.record(1, verb, resource.plural, str(reply.status))
                if reply.status < 300:
                    with self.failures_of(action):
                        return msgspec.json.decode(content, type=into)
                if not (paced and self._heed(reply)):
                    break
            raise refusal(verb, resource, _status(reply.status, content), name)

    async def find(self, resource: Resource, name: str, *, into: type[T], paced: bool = True) -> T | None:
        """The object, or `None` if there is none."""
        try:
            return await self.request("get", resource, name, into=into, paced=paced)
        except KubeError as error:
            if error.code != 404:
                raise
            return None

    async def delete(self, resource: Resource, name: str, uid: str) -> None:
        """Delete that very object, and not a later one of its name. That it is gone already is no error."""
        try:
            await self.request("delete", resource, name, into=Stored, body={"preconditions": {"uid": uid}})
        except KubeError as error:
            if error.code not in (404, 409):
                raise

    async def watch(
        self,
        resource: Resource,
        query: Mapping[str, str],
        *,
        opened: Callable[[], None],
        receive: Callable[[memoryview], None],
        timeout: float,
    ) -> None:
        """Pass whole lines to `receive`, several at a time, until the server ends the watch. Uses up no slot."""
        with self.failures_of(f"watch {resource.describe()}", timeout):
            async with await self._send("GET", resource.path(), {**query, "watch": "true"}, {}, None) as reply:
                _REQUESTS.record(1, "watch", resource.plural, str(reply.status))
                if reply.status >= 300:
                    self._heed(reply)
                    raise refusal("watch", resource, _status(reply.status, await _read(reply)))
                opened()
                rest = b""
                async for chunk in reply.content.iter_any():
                    data = rest + chunk
                    if end := data.rfind(b"\n") + 1:
                        receive(memoryview(data)[:end])
                    rest = data[end:]
                    if len(rest) > MAX_EVENT_BYTES:
                        raise ValueError(f"an event is larger than {MAX_EVENT_BYTES >> 20} MiB")
                    # A lone event may come in two reads, and its second half must not wait.
                    if end and len(chunk) < _BACKLOG_BYTES:
                        await _let_events_gather(reply)

    @contextmanager
    def failures_of(self, action: str, timeout: float | None = None) -> Iterator[None]:
        """Put a deadline on a block, and turn what the transport and the decoder raise into `KubeError`."""
        import aiohttp

        server = self._credentials.route()
        try:
            with anyio.fail_after(timeout):
                yield
        except TimeoutError as error:
            raise KubeError(f"cannot {action}: the API server at {server} did not answer in time") from error
        except aiohttp.ClientHttpProxyError as error:
            # aiohttp's own wording has the proxy's password in it.
            raise KubeError(f"cannot {action}: no way to {server}, which answered HTTP {error.status}") from None
        except (aiohttp.ClientError, OSError) as error:
            # aiohttp's own wording buries the cause under the address of a TLS context.
            inner = error.__cause__ if isinstance(error, aiohttp.ClientConnectorError) else None
            cause = one_line(str(inner or error)[:300]) or type(error).__name__
            raise KubeError(f"cannot {action}: no connection to the API server at {server}: {cause}") from error
        except (msgspec.DecodeError, ValueError) as error:
            raise KubeError(f"cannot {action}: {server} gave no Kubernetes reply: {one_line(str(error))}") from error

    def address(self, path: str, headers: Mapping[str, str]) -> tuple[Credentials, dict[str, Any]]:
        """The current credentials, and the arguments with which aiohttp reaches `path` using them."""
        used = self._credentials
        authorization = used.authorization()
        return used, {
            "url": used.server + path,
            "headers": {**headers, "Authorization": authorization} if authorization else headers,
            "ssl": used.tls,
            "server_hostname": used.server_name,
            "proxy": used.proxy,
        }

    async def renew(self, refused: Credentials) -> None:
        """Load the credentials again, once for all the requests that were refused with them."""
        async with self._loading:
            if self._credentials is refused:
                self._credentials = await load_credentials()

    async def _send(
        self, method: str, path: str, query: Mapping[str, str] | None, headers: Mapping[str, str], data: bytes | None
    ) -> "aiohttp.ClientResponse":
        import aiohttp

        async def send(arguments: dict[str, Any]) -> aiohttp.ClientResponse:
            return await self.session.request(method, params=query, data=data, allow_redirects=False, **arguments)

        used, arguments = self.address(path, headers)
        try:
            reply = await send(arguments)
        except aiohttp.ClientSSLError:
            # The cluster's authority, or our own certificate, may have been replaced.
            await self.renew(used)
        except aiohttp.ServerDisconnectedError:
            # An idle connection was closed under us. Only a merge patch is safe to repeat; aiohttp repeats reads.
            if method != "PATCH":
                raise
        else:
            if reply.status != 401:
                return reply
            reply.release()
            await self.renew(used)
        return await send(self.address(path, headers)[1])

    def _heed(self, reply: "aiohttp.ClientResponse") -> bool:
        """Slow down if the server asks for it, and say whether it did."""
        wait = reply.headers.get("Retry-After", "").strip()
        if reply.status != 429 and not (wait and reply.status >= 500):
            return False
        self.pace.pause(retry_after(wait) if wait else 1.0)
        return True


async def _let_events_gather(reply: "aiohttp.ClientResponse") -> None:
    """Leave them in the kernel meanwhile, since the event loop would otherwise wake to decrypt each one."""
    transport = reply.connection.transport if reply.connection else None
    # A reply that has ended has no connection.
    if not (link := transport and transport.get_extra_info("socket")):
        return
    # Pausing a TLS transport would not stop the reads below it. A socket below its low-water mark wakes nobody.
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _BACKLOG_BYTES)
    try:
        await anyio.sleep(_GATHER_SECONDS)
    finally:
        # The connection may have closed meanwhile.
        with suppress(OSError):
            link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


async def _read(reply: "aiohttp.ClientResponse") -> bytearray:
    content = bytearray()
    async for chunk in reply.content.iter_any():
        content += chunk
        if len(content) > MAX_REPLY_BYTES:
            raise ValueError(f"it is larger than {MAX_REPLY_BYTES >> 20} MiB")
    return content


def _status(code: int, content: bytearray) -> Status:
    try:
        return Status(code, msgspec.json.decode(content, type=Status).message)
    except (msgspec.DecodeError, UnicodeError):
        return Status(code, content[:200].decode(errors="replace"))


@asynccontextmanager
async def _open_client(clients: Clients) -> AsyncIterator[KubeClient]:
    pace, credentials = Pace.from_environment(), await load_credentials()
    import aiohttp

    async with aiohttp.ClientSession(
        # `Pace` bounds requests. A bound here would let watches use up the pool.
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        headers={"Accept": "application/json", "User-Agent": "topocast"},
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield KubeClient(session, credentials, pace)


async def kube_client(clients: Clients) -> KubeClient:
    return await clients.shared(_open_client)
