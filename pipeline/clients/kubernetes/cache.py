"""A copy of some objects, kept current by a watch: list, watch from that version, list again when the thread breaks."""

import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Generic, TypeVar, cast
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.kubernetes.client import kube_client
from pipeline.clients.kubernetes.resources import KubeError, Resource, Stored
from pipeline.clients.kubernetes.stream import ObjectStream, Scope, version_of
from pipeline.errors import Failure, TopocastError
from pipeline.supervision import attempt, backoff
from pipeline.telemetry.logs import log

R = TypeVar("R", bound=Stored)
T = TypeVar("T")
C = TypeVar("C", bound="Cache[Any, Any]")

# A restart of the API server is sat out for this long before it counts as an outage.
GRACE_SECONDS = 10.0
# Requests choose what is watched, so a cache that nobody uses has to end.
IDLE_SECONDS = 600.0
# A follower is cancelled at a reload. Unless the new config has it too, the watch ends after this long.
RELOAD_SECONDS = 5.0
# With its permission or its CRD gone, an unused cache would only fill the audit log.
REFUSED_SECONDS = 30.0
MAX_CACHES = 256

# Called with an item as it was and as it is; `None` where it does not exist. Must not block.
Listener = Callable[[T | None, T | None], None]


class _Outage(Struct, frozen=True):
    failure: Failure
    counts_from: float


class Cache(Generic[R, T]):
    """A subclass names the `shape` that objects are decoded into, and the `slim` item that is kept of each.

    A change that leaves the item equal reaches no listener, and nor does the first list.
    """

    shape: type[R]

    def __init__(self, owner: "Caches", scope: Scope) -> None:
        # By name, or by `namespace/name` in a cache that spans namespaces.
        self.items: dict[str, T] = {}
        self.clients, self.scope = owner.clients, scope
        self._owner = owner
        self._listeners: list[Listener[T]] = []
        self._running = self._listed = False
        self._outage: _Outage | None = None
        self._news = anyio.Event()
        self._users, self._wanted_until, self._lists_in_a_row = 0, 0.0, 0
        self._life = anyio.CancelScope()
        # The version that the watch has reached, and that of each write of ours which it has yet to report.
        self._position = 0
        self._ahead: dict[str, int] = {}

    def slim(self, found: R) -> T:
        raise NotImplementedError

    @property
    def resource(self) -> Resource:
        return self.scope.resource

    @property
    def current(self) -> bool:
        return self._listed and not self._outage

    async def filled(self) -> None:
        """Return once `items` is current. Raises the reason while it cannot be."""
        with self._in_use():
            while not self.current:
                await self._wait_for_news()

    @contextmanager
    def subscribed(self, listener: Listener[T]) -> Iterator[None]:
        with self._in_use():
            self._listeners.append(listener)
            try:
                yield
            finally:
                self._listeners.remove(listener)

    async def follow(self, listener: Listener[T]) -> None:
        """Pass on every change. Ends only by raising, when the cache cannot be kept current."""
        with self.subscribed(listener):
            while True:
                await self._wait_for_news()

    def store(self, written: R) -> None:
        """Take in the reply to our own write, so that a plan made before the watch reports it does not repeat it."""
        if (version := version_of(written)) > max(self._position, self._ahead.get(key := self._key(written), 0)):
            self._ahead[key] = version
            self._set(key, self.slim(written))

    def forget(self, key: str) -> None:
        """Take in our own deletion. The watch may have yet to report our last write, which must not bring it back."""
        if key in self._ahead:
            self._ahead[key] += 1
        self._set(key, None)

    def _key(self, found: R) -> str:
        metadata = found.metadata
        spans = metadata.namespace and not self.resource.namespace
        return f"{metadata.namespace}/{metadata.name}" if spans else metadata.name

    def _set(self, key: str, new: T | None) -> None:
        if (old := self.items.get(key)) != new:
            self._change(key, old, new)

    def _change(self, key: str, old: T | None, new: T | None) -> None:
        if new is None:
            del self.items[key]
        else:
            self.items[key] = new
        if self._listed:
            for listener in tuple(self._listeners):
                listener(old, new)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        if not self._running:
            self._owner.start(self._run)
            self._running = True
        self._users += 1
        self._life.deadline = math.inf
        linger = IDLE_SECONDS
        try:
            yield
        except anyio.get_cancelled_exc_class():
            linger = RELOAD_SECONDS
            raise
        finally:
            self._users -= 1
            self._end_at(anyio.current_time() + linger)

    def _end_at(self, deadline: float) -> None:
        self._wanted_until = deadline
        self._life.deadline = self._deadline()

    def _deadline(self) -> float:
        return math.inf if self._users else self._wanted_until

    async def _wait_for_news(self) -> None:
        outage = self._outage
        if outage and outage.counts_from <= anyio.current_time():
            raise outage.failure.error()
        with anyio.move_on_after(outage.counts_from - anyio.current_time() if outage else None):
            await self._news.wait()

    def _announce(self, outage: _Outage | None) -> None:
        if self._outage and not outage:
            log.info("a Kubernetes watch is back", resource=self.resource.describe())
        self._outage = outage
        self._news.set()
        self._news = anyio.Event()

    async def _run(self) -> None:
        # A user may come just as the watch is being cancelled.
        while self._deadline() > anyio.current_time():
            with anyio.CancelScope(deadline=self._deadline()) as self._life:
                await self._keep_current()
        self._running = self._listed = False
        self._outage, self.items = None, {}

    async def _keep_current(self) -> None:
        stream, failures = ObjectStream(self.scope, self.shape), 0
        while True:
            started = anyio.current_time()
            pause = await attempt(partial(self._advance, stream), what=f"the watch on {self.resource.describe()}")
            if isinstance(pause, Failure):
                self._note(pause, lasting=True)
                stream.version, pause = "", 0.0
            # Whatever ends a watch at once, an error or not, must not make us spin.
            failures = failures + 1 if anyio.current_time() - started < 1 else 0
            await anyio.sleep(max(pause, backoff(failures, first=0.1, longest=3) if failures else 0))

    async def _advance(self, stream: ObjectStream[R]) -> float:
        """One watch, after a list if that is needed. Returns how long to leave the server alone."""
        client, rest = await kube_client(self.clients), 0.0
        try:
            if not stream.version:
                # The list holds every write made so far, even if a restored etcd now counts from lower down.
                self._ahead, self._position = {}, 0
                listed = {self._key(found): self.slim(found) async for found in stream.list(client)}
                self._replace(listed, stream.position)
                self._lists_in_a_row += 1
                # Lists are costly, so they thin out while every watch after them fails.
                rest = backoff(self._lists_in_a_row, first=0.1, longest=30)
            await stream.watch(client, opened=partial(self._announce, None), receive=self._receive)
            self._lists_in_a_row, rest = 0, 0.0
        except KubeError as error:
            if error.code != 410:
                self._note(Failure.of(error), lasting=error.code in (401, 403, 404))
            if error.code in (403, 404):
                self._end_at(min(self._wanted_until, anyio.current_time() + REFUSED_SECONDS))
        return max(rest, client.pace.pause_left())

    def _note(self, failure: Failure, *, lasting: bool) -> None:
        if not self._outage:
            log.warning("a Kubernetes watch failed and will start again", error=failure.message)
        counts_from = anyio.current_time() + (GRACE_SECONDS if self._listed and not lasting else 0)
        self._announce(_Outage(failure, min(counts_from, self._outage.counts_from) if self._outage else counts_from))

    def _replace(self, listed: dict[str, T], position: int) -> None:
        self._position = position
        self._ahead = {key: version for key, version in self._ahead.items() if version > position}
        for key in [*(key for key in self.items if key not in listed), *listed]:
            if key not in self._ahead:
                self._set(key, listed.get(key))
        if not self._listed:
            self._listed = True
            self._announce(None)

    def _receive(self, found: R, deleted: bool) -> None:
        key, self._position = self._key(found), version_of(found)
        if self._ahead.get(key, 0) > self._position:
            return
        self._ahead.pop(key, None)
        self._set(key, None if deleted else self.slim(found))


class Caches:
    def __init__(self, clients: Clients, tasks: TaskGroup) -> None:
        self.clients, self._tasks, self._running = clients, tasks, 0
        self.known: WeakValueDictionary[tuple[type, Scope], Cache[Any, Any]] = WeakValueDictionary()

    def start(self, run: Callable[[], Any]) -> None:
        async def counted() -> None:
            await run()
            self._running -= 1

        if self._running >= MAX_CACHES:
            raise TopocastError(f"{MAX_CACHES} Kubernetes watches are open already; try again later", status=429)
        self._running += 1
        self._tasks.start_soon(counted)


@asynccontextmanager
async def _open_caches(clients: Clients) -> AsyncIterator[Caches]:
    async with anyio.create_task_group() as tasks:
        yield Caches(clients, tasks)


async def shared_cache(clients: Clients, kind: type[C], scope: Scope) -> C:
    """The process's one cache of that kind and scope. This waits for no network: a cache starts when it is used."""
    caches = await clients.shared(_open_caches)
    return cast("C", caches.known.get((kind, scope)) or caches.known.setdefault((kind, scope), kind(caches, scope)))
