"""Accepts connections up to a bound, so that clients cannot take the descriptors that the pipeline needs."""

import asyncio
import errno
import resource
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from pipeline.telemetry.logs import log

MAX_CONNECTIONS = 512
# How long a connection is safe from being closed for a new one: since it was last used, or since its request began.
_IDLE_SECONDS = 0.25
_BUSY_SECONDS = 1.0
_BACKLOG = 1024


def connection_limit() -> int:
    """A third of the descriptors, as a standby needs a second one for each request that it passes on."""
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, descriptors // 3)


def listeners(host: str, port: int) -> Iterator[socket.socket]:
    """One for each address of `host`, or for each family that this machine has if it is empty."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    failures, bound = [], 0
    for family, address in dict.fromkeys((family, address) for family, _, _, _, address in found):
        try:
            listener = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
            failures.append(error)
        else:
            listener.setblocking(False)
            bound += 1
            yield listener
    if not bound:
        raise failures[0]


class _Connection:
    def __init__(self, link: socket.socket) -> None:
        self.socket = link
        # `None` during the TLS handshake.
        self.transport: asyncio.Transport | None = None
        self.is_busy, self.since = False, anyio.current_time()

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if self.transport:
            self.transport.abort()


class Connections:
    """At the limit the longest idle connection makes room, so that a probe gets in however many others wait.

    asyncio's own server cannot do this: it accepts its whole backlog at once, and hides those in a handshake.
    """

    def __init__(self, seconds: float) -> None:
        self._limit, self._seconds = connection_limit(), seconds
        self._open: dict[int, _Connection] = {}

    async def accept(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        tasks: TaskGroup,
    ) -> None:
        while True:
            await anyio.wait_readable(listener)
            await self._make_room()
            try:
                link, _ = listener.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:
                log.warning("a connection cannot be accepted", error=error.strerror)
                await anyio.sleep(_BUSY_SECONDS)
                continue
            with suppress(AttributeError, OSError):
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # The kernel closes a connection whose client has stopped reading, which frees the reply.
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(self._seconds * 1000))
            connection = self._open[link.fileno()] = _Connection(link)
            tasks.start_soon(self._hand_over, connection, protocol, tls)

    @contextmanager
    def busy(self, transport: asyncio.BaseTransport | None) -> Iterator[None]:
        link = transport.get_extra_info("socket") if transport else None
        if not (connection := self._open.get(link.fileno()) if link else None):
            yield
            return
        connection.is_busy, connection.since = True, anyio.current_time()
        try:
            yield
        finally:
            connection.is_busy, connection.since = False, anyio.current_time()

    async def _hand_over(
        self, connection: _Connection, protocol: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        seconds = self._seconds if tls else None
        # A handshake that fails closes the socket.
        with suppress(OSError):
            connection.transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                protocol, connection.socket, ssl=tls, ssl_handshake_timeout=seconds, ssl_shutdown_timeout=seconds
            )

    async def _make_room(self) -> None:
        while len(self._open) >= self._limit:
            self._open = {number: one for number, one in self._open.items() if one.socket.fileno() == number}
            if len(self._open) < self._limit:
                return
            idle = [one for one in self._open.values() if not one.is_busy]
            # When only a few are idle, those are the newcomers, whose requests are yet to be read.
            oldest = min(idle if len(idle) * 4 > self._limit else self._open.values(), key=lambda one: one.since)
            wait = oldest.since + (_BUSY_SECONDS if oldest.is_busy else _IDLE_SECONDS) - anyio.current_time()
            if wait > 0:
                await anyio.sleep(min(wait, 0.01))
            else:
                log.warning("too many connections are open, so the oldest is closed", limit=self._limit)
                del self._open[oldest.socket.fileno()]
                oldest.close()
