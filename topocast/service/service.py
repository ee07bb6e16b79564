"""What one process does under its config: the feeds, and the jobs that requests start."""

import math
import os
import socket
from functools import partial
from itertools import chain, count, repeat
from secrets import compare_digest, token_hex

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.conditions import KINDS, VALIDATE, Condition, Conditions
from pipeline.errors import Failure
from pipeline.runtime.status import RECENT_CHANGES, Board, Health
from pipeline.state.backend import Server
from pipeline.state.document import CONFIG_FEED
from pipeline.state.store import StateStore
from pipeline.supervision import attempt, backoff, compute, keep_running
from pipeline.telemetry.logs import log
from stages.diff.journal import recover_rollback
from topocast.config.loading import Config
from topocast.config.security import Security, load_security
from topocast.feed.blueprint import Blueprint
from topocast.feed.wiring import Wiring
from topocast.reports.attention import Attention
from topocast.service.control import Control
from topocast.service.feeds import Feeds
from topocast.service.jobs import Jobs
from topocast.service.requests.results import Results
from topocast.service.requests.validator import RequestValidator

# A stop must end within 5 s, and a leader that could not renew its lease has as long before another takes over.
_LAST_SAVE_SECONDS = 2.0
_PROCESS_ID = token_hex(8)


class _WiredConfig(Struct, frozen=True):
    config: Config
    security: Security
    standing: Blueprint | None
    validator: RequestValidator


class Service:
    def __init__(self, config: Config, clients: Clients, store: StateStore) -> None:
        """Raises `InputError` if the config cannot be wired."""
        self.clients, self.store = clients, store
        self.board, self.results = Board(), Results()
        self.control = Control(self.board, store)
        # Those about the config, which outlast a reload.
        self._conditions = Conditions()
        self._wired = self._wire(config)
        self.config_health = Health()
        self.config_health.set("ok")
        # `None` whenever `feeds` is.
        self.jobs: Jobs | None = None
        self.ready = not self._uses_kubernetes()
        self._warming = anyio.CancelScope()
        self.is_leader = not config.settings.leader_election.lease
        self.term_ends = math.inf
        # Where the leader is, as far as this standby knows.
        self.leader_url: str | None = None
        self.lease_error: str | None = None
        # Only those who can read the lease know the leader's key, so it vouches for a standby.
        self.peer_key, self.leader_key = token_hex(16), ""
        self._generation = anyio.CancelScope()

    @property
    def config(self) -> Config:
        return self._wired.config

    @property
    def security(self) -> Security:
        return self._wired.security

    @property
    def feeds(self) -> Feeds | None:
        return self.control.feeds

    @property
    def server_id(self) -> str:
        return self.config.settings.leader_election.lease or _PROCESS_ID

    def is_peer(self, key: str) -> bool:
        return compare_digest(key.encode(errors="replace"), self.peer_key.encode())

    def reconfigure(self, config: Config) -> None:
        """Switch to `config`, keeping caches, state and waiting requests. If it is bad, raise and change nothing."""
        self._wired = self._wire(config)
        self.control.feeds = self.jobs = None
        self._generation.cancel()
        if not self._uses_kubernetes():
            self._warming.cancel()

    def note_reload(self, failure: Failure | None) -> None:
        error = failure.message if failure else None
        message = f"the config on disk was refused, so the old one still runs and a restart would fail: {error}"
        self._conditions.set("reload", Condition("config-refused", "", message, VALIDATE) if failure else None)
        self.config_health.set("failing" if failure else "ok", error)
        self.board.touch()

    def conditions(self) -> list[Condition]:
        """All that needs a person, the most urgent first. Empty only if every target holds the truth."""
        targets = self.feeds.targets.values() if self.feeds else ()
        raised = chain(
            self.control.freezer.conditions(),
            self._conditions,
            self.store.conditions(),
            self.board.conditions,
            *(target.conditions() for target in targets),
        )
        return sorted(raised, key=lambda condition: (KINDS.index(condition.kind), condition.subject))

    def attention(self, options: str = "") -> list[Attention]:
        """`options` is how the reader's commands reach this server. With none, they find it from the default config."""
        return [Attention.of(condition, self.config, options) for condition in self.conditions()]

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
        await self._load_state()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.store.keep_saved)
                for cause in chain(["the pipeline started"], repeat("the config changed")):
                    with anyio.CancelScope() as self._generation:
                        await self._run_feeds(self._wired, cause)
        finally:
            # A replica that was paused past its term would overwrite what its successor has saved.
            if self.is_leader and anyio.current_time() < self.term_ends:
                with anyio.move_on_after(_LAST_SAVE_SECONDS, shield=True):
                    await self.store.save()
            self.store.release()
            self.board.reset()
            self.board.touch()

    async def running_jobs(self) -> Jobs:
        """The jobs, once the feeds are running."""
        with self.board.updates.subscribe() as updates:
            while self.jobs is None:
                await updates.receive()
        return self.jobs

    async def _load_state(self) -> None:
        """Without its state a server has no guard and knows of no freeze, so it waits until it can read it."""
        store, settings = self.store, self.config.settings
        store.history.keep = settings.history.keep
        self._reset_board(self._wired)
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
        await attempt(self._recall_history, what="reading the history", timeout=30)

    async def _recall_history(self) -> None:
        await recover_rollback(self.store, self.control.freezer)
        records = [record async for record in self.store.history.records(limit=RECENT_CHANGES)]
        size = sum(len(record.packed) for record in records) // 10
        self.board.recent.extend(await compute(lambda: [one.as_revision() for one in reversed(records)], size=size))

    def _reset_board(self, wired: _WiredConfig) -> None:
        settings = wired.config.settings
        self.board.restart(has_sinks=bool(wired.standing), has_providers=bool(settings.provider_entries))

    async def _run_feeds(self, wired: _WiredConfig, cause: str) -> None:
        settings = wired.config.settings
        self.store.history.keep = settings.history.keep
        self._reset_board(wired)
        async with anyio.create_task_group() as tasks:
            try:
                feeds = Feeds(tasks, settings, self.store, self.board, self.control.freezer)
                if wired.standing:
                    feeds.join(CONFIG_FEED, wired.standing).trigger("start", cause, immediate=True)
                self.control.feeds = feeds
                self.jobs = Jobs(tasks, wired.validator, feeds, self.results, quiet=settings.request_aggregation_delay)
                self.jobs.resume()
                if settings.status_config_map:
                    from topocast.service.kubernetes_status import publish_status

                    tasks.start_soon(publish_status, self.clients, wired.config, self.board, self.attention)
                self.board.touch()
                await self.control.thaw_when_due()
            finally:
                self.control.feeds = self.jobs = None

    def _wire(self, config: Config) -> _WiredConfig:
        wiring = Wiring(config, self.clients, self.store)
        own = wiring.config_feed()
        validator, standing = (
            RequestValidator(config, self.clients, self.store, own),
            own if own and own.sinks else None,
        )
        wired = _WiredConfig(config, load_security(config), standing, validator)
        for warning in wiring.unknown_keys:
            log.warning(f"{config.path}: {warning}")
        for sink in standing.sinks if standing else ():
            if not sink.targets and hasattr(sink.engine.params, "topology_config_path"):
                log.warning("a sink has nowhere to write; give it a topologyConfigPath", sink=sink.name)
        unknown = [
            Condition("config-unknown-key", key, f"the config has a key with no effect: {key}", VALIDATE)
            for key in wiring.unknown_keys[:5]
        ]
        self._conditions.set("keys", *unknown)
        return wired

    def _uses_kubernetes(self) -> bool:
        return bool(self._wired.standing and self._wired.standing.uses_kubernetes)


def reachable(url: str) -> str:
    """The URL of a listener as another pod reaches it."""
    own = os.environ.get("POD_IP") or socket.gethostname()
    for everywhere in ("//0.0.0.0:", "//[::]:"):
        url = url.replace(everywhere, f"//[{own}]:" if ":" in own else f"//{own}:")
    return url
