"""What one process does under its config: the feeds, and the jobs that requests start."""

import os
import socket
import time
from functools import partial
from itertools import chain, count, repeat
from secrets import compare_digest, token_hex

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients
from pipeline.model.topology import Topology
from pipeline.runtime.freeze import Freezer
from pipeline.runtime.state import Server, StateStore
from pipeline.runtime.status import RECENT_CHANGES, Board, DiscoveryHealth, Health, Revision
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.supervision import attempt, backoff, compute, keep_running
from pipeline.telemetry.logs import log
from topocast.config.loading import Config
from topocast.config.security import Security, load_security
from topocast.feed.blueprint import Blueprint
from topocast.feed.wiring import Wiring
from topocast.reports.attention import Attention
from topocast.service.attention import gather
from topocast.service.control import thaw_when_due
from topocast.service.feeds import Feeds
from topocast.service.requests.jobs import Jobs
from topocast.service.requests.results import Results
from topocast.service.requests.validator import RequestValidator

_STATE_RETRY_SECONDS = 15.0
_PROCESS_ID = token_hex(8)


class _WiredConfig(Struct, frozen=True):
    config: Config
    security: Security
    standing: Blueprint | None
    validator: RequestValidator
    unknown_keys: tuple[str, ...]


class Service:
    def __init__(self, config: Config, clients: Clients, store: StateStore) -> None:
        """Raises `InputError` if the config cannot be wired."""
        self.clients, self.store = clients, store
        self._wired = self._wire(config)
        self.board = Board()
        self.results = Results()
        self.config_health = Health()
        self.config_health.set("ok")
        # Both are `None` on a standby, and for a moment at start and on a reload.
        self.feeds: Feeds | None = None
        self.jobs: Jobs | None = None
        self.ready = not self._uses_kubernetes()
        self._warming = anyio.CancelScope()
        self.is_leader = not config.settings.leader_election.lease
        # Where the leader is, as far as this standby knows.
        self.leader_url: str | None = None
        self.lease_error: str | None = None
        # Only those who can read the lease know the leader's key, so it vouches for a standby.
        self.peer_key, self.leader_key = token_hex(16), ""
        self.freezer = Freezer()
        # Set while the status ConfigMap or the Events cannot be written.
        self.status_error: str | None = None
        self._first_seen: dict[tuple[str, str], float] = {}
        self._generation = anyio.CancelScope()

    @property
    def config(self) -> Config:
        return self._wired.config

    @property
    def security(self) -> Security:
        return self._wired.security

    @property
    def unknown_keys(self) -> tuple[str, ...]:
        return self._wired.unknown_keys

    @property
    def sinks_without_target(self) -> list[str]:
        return [sink.name for sink in self._wired.standing.sinks if not sink.targets] if self._wired.standing else []

    @property
    def server_id(self) -> str:
        return self.config.settings.leader_election.lease or _PROCESS_ID

    def is_peer(self, key: str) -> bool:
        return compare_digest(key.encode(errors="replace"), self.peer_key.encode())

    def reconfigure(self, config: Config) -> None:
        """Switch to `config`, keeping caches, state and waiting requests. If it is bad, raise and change nothing."""
        self._wired = self._wire(config)
        self._generation.cancel()
        if not self._uses_kubernetes():
            self._warming.cancel()

    async def warm_up(self) -> None:
        """Fill the Node cache and keep it current. A standby does so too, and takes over without a list."""

        async def keep_cache() -> None:
            from pipeline.clients.kubernetes.nodes import node_cache

            cache = await node_cache(self.clients)
            with cache.subscribed(lambda old, new: None):
                await cache.filled()
                self.ready = True
                await anyio.sleep_forever()

        if not self.ready:
            with self._warming:
                await keep_running(keep_cache, what="listing Nodes", report=lambda _: None, longest_pause=1)
            self.ready = True

    async def run(self) -> None:
        """Discover and write until cancelled. Only the leader runs this."""
        try:
            await self._load_state()
            for cause in chain(["the pipeline started"], repeat("the config changed")):
                with anyio.CancelScope() as self._generation:
                    await self._run_feeds(self._wired, cause)
        finally:
            self.board.reset()
            self.freezer = Freezer()

    async def _load_state(self) -> None:
        """Without its state a server has no guard and knows of no freeze, so it waits until it can read it."""
        store, settings = self.store, self.config.settings
        store.history.keep = settings.history.keep
        for failures in count(1):
            await store.load()
            if store.is_loaded:
                break
            self.board.touch()
            await anyio.sleep(backoff(failures, first=0.5, longest=5))
        host = f"[{settings.http.host}]" if ":" in settings.http.host else settings.http.host or "0.0.0.0"
        url = reachable(f"{'https' if settings.http.ssl else 'http'}://{host}:{settings.http.port}")
        server = Server(url, settings.leader_election.lease, self.server_id)
        failure = await attempt(partial(store.claim, server), what="claiming the state")
        if failure and failure.status == 409:
            raise failure.error()
        self.freezer = Freezer(store.memory("control", "freeze"))
        if store.history.newest:
            await attempt(self._recall_recent, what="reading the history", timeout=5)

    async def _recall_recent(self) -> None:
        records = await self.store.history.records(limit=RECENT_CHANGES)

        def revisions() -> list[Revision]:
            return [
                Revision(one.revision, one.delta().changes(), one.published, one.trace_id, one.cause) for one in records
            ]

        self.board.recent.extend(reversed(await compute(revisions, size=sum(len(one.packed) for one in records) // 10)))

    async def _run_feeds(self, wired: _WiredConfig, cause: str) -> None:
        settings = wired.config.settings
        self.store.history.keep = settings.history.keep
        self.board.sources.clear()
        self.board.sinks.clear()
        if not wired.standing:
            # Nothing discovers until a request comes, so nothing would ever end the old config's failure or hold.
            self.board.discovery, self.board.hold = DiscoveryHealth(), None
        if not settings.provider_entries:
            self.board.snapshot, self.board.unpublished, self.board.nodes = None, Topology(), 0
        async with anyio.create_task_group() as tasks:
            try:
                self.feeds = Feeds(tasks, settings, self.store, self.board, self.freezer)
                if wired.standing:
                    feed = self.feeds.join(CONFIG_FEED, wired.standing)
                    feed.trigger("start", cause, immediate=True)
                self.jobs = Jobs(
                    tasks, wired.validator, self.feeds, self.results, quiet=settings.request_aggregation_delay
                )
                self.jobs.resume()
                tasks.start_soon(thaw_when_due, self)
                if settings.status_config_map:
                    from topocast.service.kubernetes_status import publish_status

                    tasks.start_soon(publish_status, self)
                self.board.touch()
                while True:
                    await anyio.sleep(_STATE_RETRY_SECONDS)
                    await self.store.history.flush()
                    await self.store.flush()
            finally:
                self.feeds = self.jobs = None

    def attention(self, options: str = "") -> list[Attention]:
        """`options` is how the reader's commands reach this server. With none, they find it from the default config."""
        entries, now = list(gather(self)), time.time()
        keys = [(entry.kind, entry.message.partition(":")[0]) for entry in entries]
        self._first_seen = {key: self._first_seen.get(key, now) for key in keys}
        return [
            replace(entry, since=entry.since or self._first_seen[key]).reaching(options)
            for entry, key in zip(entries, keys, strict=True)
        ]

    async def running_jobs(self) -> Jobs:
        """The jobs, once the feeds are running."""
        with self.board.updates.subscribe() as updates:
            while self.jobs is None:
                await updates.receive()
        return self.jobs

    def _wire(self, config: Config) -> _WiredConfig:
        wiring = Wiring(config, self.clients, self.store)
        standing = wiring.configured_feed()
        wired = _WiredConfig(
            config,
            load_security(config),
            standing,
            RequestValidator(config, self.clients, self.store, standing),
            tuple(wiring.unknown_keys),
        )
        for warning in wiring.unknown_keys:
            log.warning(f"{config.path}: {warning}")
        for sink in standing.sinks if standing else ():
            if not sink.targets and hasattr(sink.engine.params, "topology_config_path"):
                log.warning("a sink has nowhere to write; give it a topologyConfigPath", sink=sink.name)
        return wired

    def _uses_kubernetes(self) -> bool:
        return bool(self._wired.standing and self._wired.standing.uses_kubernetes)


def reachable(url: str) -> str:
    """The URL of a listener as another pod reaches it."""
    own = os.environ.get("POD_IP") or socket.gethostname()
    for everywhere in ("//0.0.0.0:", "//[::]:"):
        url = url.replace(everywhere, f"//[{own}]:" if ":" in own else f"//{own}:")
    return url
