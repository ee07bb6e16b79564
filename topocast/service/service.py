"""What one process does under its config: the feeds, and the jobs that requests start."""

import anyio
from msgspec import Struct

from pipeline.clients import Clients
from pipeline.runtime.state import StateStore
from pipeline.runtime.status import Board, Health
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.supervision import keep_running
from pipeline.telemetry.logs import log
from topocast.config.loading import Config
from topocast.config.security import Security, load_security
from topocast.feed.blueprint import Blueprint
from topocast.feed.wiring import Wiring
from topocast.reports.attention import Attention
from topocast.service.feeds import Feeds
from topocast.service.requests.jobs import Jobs
from topocast.service.requests.results import Results
from topocast.service.requests.validator import RequestValidator

_STATE_RETRY_SECONDS = 15.0


class _WiredConfig(Struct, frozen=True):
    config: Config
    security: Security
    standing: Blueprint | None
    validator: RequestValidator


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
        self._generation = anyio.CancelScope()

    @property
    def config(self) -> Config:
        return self._wired.config

    @property
    def security(self) -> Security:
        return self._wired.security

    def reconfigure(self, config: Config) -> None:
        """Switch to `config`, keeping caches, state and waiting requests. If it is bad, raise and change nothing."""
        self._wired = self._wire(config)
        self._generation.cancel()
        if not self._uses_kubernetes():
            self._warming.cancel()

    async def warm_up(self) -> None:
        """Fill the caches. A standby does so too, and takes over without a list."""

        async def fill_caches() -> None:
            from pipeline.clients.kubernetes.nodes import node_cache

            await (await node_cache(self.clients)).filled()

        if not self.ready:
            with self._warming:
                await keep_running(fill_caches, what="listing Nodes", report=lambda _: None, longest_pause=1)
            self.ready = True

    async def run(self) -> None:
        """Discover and write until cancelled. Only the leader runs this."""
        await self.store.load()
        try:
            while True:
                with anyio.CancelScope() as self._generation:
                    await self._run_feeds(self._wired)
        finally:
            self.board.reset()

    async def _run_feeds(self, wired: _WiredConfig) -> None:
        settings = wired.config.settings
        self.board.sources.clear()
        self.board.sinks.clear()
        async with anyio.create_task_group() as tasks:
            try:
                self.feeds = Feeds(tasks, settings, self.store, self.board)
                if wired.standing:
                    feed = self.feeds.join(CONFIG_FEED, wired.standing)
                    feed.trigger("start", "the pipeline started", immediate=True)
                self.jobs = Jobs(
                    tasks, wired.validator, self.feeds, self.results, quiet=settings.request_aggregation_delay
                )
                self.jobs.resume()
                if settings.status_config_map:
                    from topocast.service.kubernetes_status import publish_status

                    tasks.start_soon(publish_status, self)
                self.board.touch()
                while True:
                    await anyio.sleep(_STATE_RETRY_SECONDS)
                    await self.store.flush()
            finally:
                self.feeds = self.jobs = None

    def attention(self) -> list[Attention]:
        failing = {name: health for name, health in self.board.sinks.items() if health.state == "failing"}
        return [Attention("sink-failing", f"{name}: {one.error}", one.updated or 0) for name, one in failing.items()]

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
            config, load_security(config), standing, RequestValidator(config, self.clients, self.store, standing)
        )
        for warning in wiring.unknown_keys:
            log.warning(f"{config.path}: {warning}")
        for sink in standing.sinks if standing else ():
            if not sink.targets and hasattr(sink.engine.params, "topology_config_path"):
                log.warning("a sink has nowhere to write; give it a topologyConfigPath", sink=sink.name)
        return wired

    def _uses_kubernetes(self) -> bool:
        return bool(self._wired.standing and self._wired.standing.uses_kubernetes)
