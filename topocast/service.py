"""The feeds of one process."""

import anyio

from pipeline.clients import Clients
from pipeline.state import StateStore
from pipeline.status import Board
from pipeline.stored_snapshot import FEED
from pipeline.supervision import keep_running
from pipeline.telemetry.logs import log
from topocast.config import Config
from topocast.feed import Feed
from topocast.wiring import Wiring

CONFIG_FEED = "config"


class Service:
    def __init__(self, config: Config, clients: Clients, store: StateStore) -> None:
        """Raises `InputError` if the config cannot be wired."""
        self.config, self.clients, self.store = config, clients, store
        wiring = Wiring(config, clients, store)
        self._blueprint = wiring.configured_feed()
        for warning in wiring.unknown_keys:
            log.warning(f"{config.path}: {warning}")
        self.board = Board()
        self.feed = self._blueprint and Feed(self._blueprint, config.settings, self.board)
        self.ready = not (self._blueprint and self._blueprint.uses_kubernetes)

    async def warm_up(self) -> None:
        async def fill_caches() -> None:
            from pipeline.clients.kubernetes.nodes import node_cache

            await (await node_cache(self.clients)).filled()

        if not self.ready:
            await keep_running(fill_caches, what="listing Nodes", report=lambda _: None)
            self.ready = True

    async def run(self) -> None:
        await self.store.load()
        async with anyio.create_task_group() as tasks:
            if self.feed:
                self.feed.differ.remember_in(self.store.memory(FEED, CONFIG_FEED))
                await tasks.start(self.feed.run)
                self.feed.trigger("start", "the pipeline started", immediate=True)
            await anyio.sleep_forever()
