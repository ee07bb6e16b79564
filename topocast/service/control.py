"""What an operator can tell a running service: rescan, accept, freeze, thaw and roll back.

Each takes effect at once, and fails if that effect cannot be saved.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from pipeline.errors import InputError, TopocastError
from pipeline.model.revision import Snapshot
from pipeline.runtime.messages import tick
from pipeline.runtime.status import Board
from pipeline.state.document import CONFIG_FEED, Freeze
from pipeline.state.freeze import Freezer
from pipeline.state.store import StateStore
from pipeline.telemetry.logs import log
from pipeline.text import quoted
from topocast.service.feeds import Feeds

_START_SECONDS = 10.0
# How long a rollback's reply waits for the sinks. They go on trying after it.
_WRITE_SECONDS = 40.0
# A rescan is about the hardware, so its reply waits only for sinks that are quick.
_RESCAN_WRITE_SECONDS = 3.0
# The wall clock may be set, so a long wait for it is cut into short ones.
_LONGEST_SLEEP = 30.0


class Control:
    def __init__(self, board: Board, store: StateStore) -> None:
        self.freezer = Freezer(store)
        # `None` on a standby, and for a moment at start and on a reload.
        self.feeds: Feeds | None = None
        # A command and a reload take turns, so that no command is left with a feed that has stopped.
        self.turn = anyio.Lock()
        self._board, self._store = board, store

    async def rescan(self) -> None:
        """Returns when every provider has answered a question that was asked after this call."""
        asked = tick()
        # A reload ends the feed, and then its successor is asked.
        while True:
            async with self._running() as feeds:
                if not (feed := feeds.running.get(CONFIG_FEED)):
                    message = "this server discovers only when a request comes; send one, or give the config a sink"
                    raise InputError(message, status=409)
            with feed.outcomes.subscribe() as outcomes:
                feed.trigger("command", "an operator asked for a rescan", immediate=True)
                async for outcome in outcomes:
                    if outcome.run.started > asked:
                        return await self._await_sinks(outcome.snapshot, _RESCAN_WRITE_SECONDS)

    async def accept(self, change: str) -> tuple[str, int]:
        """The key of the feed that has published it, and as which revision."""
        async with self._running() as feeds:
            guards = list(feeds.guards())
            for key, _, board, differ in guards:
                if await differ.accept(change):
                    await self._store.require_saved(f"change {change} is published as revision {board.revision}")
                    return key, board.revision
            for key, sink, wake in feeds.sinks():
                if change and sink.gate.held == change:
                    await sink.gate.accept(change, sink.engine.context)
                    wake()
                    await self._store.require_saved(f"the write {change} is accepted")
                    return key, self._board.revision
        held = [board.hold.id for _, _, board, _ in guards if board.hold]
        held += [sink.gate.held for _, sink, _ in feeds.sinks() if sink.gate.held]
        if change in held:
            raise TopocastError("no discovery has listed the nodes since the start; try again shortly", status=503)
        instead = "another one is; look at it with topocast show --server URL" if held else "no change is"
        raise InputError(f"the change {quoted(change)} is not held, and {instead}", status=409)

    async def freeze(self, seconds: float | None, why: str) -> Freeze:
        async with self._running() as feeds:
            frozen = await self.freezer.start(seconds=seconds, why=why)
            feeds.tell()
            await self._store.require_saved("writing is frozen")
        return frozen

    async def thaw(self, *, client: str | None = None) -> Freeze | None:
        """Publishes what waited. Returns the freeze that it ended."""
        async with self._running() as feeds:
            ended = await self._thaw(feeds, client)
            await self._store.require_saved("writing has resumed")
        return ended

    async def thaw_when_due(self) -> None:
        with self._board.updates.subscribe() as updates:
            while True:
                if (left := self._seconds_left()) is None or left > 0:
                    with anyio.move_on_after(left and min(left, _LONGEST_SLEEP)):
                        await updates.receive()
                    continue
                async with self.turn:
                    # A command may have had its turn first.
                    if self.feeds and (left := self._seconds_left()) is not None and left <= 0:
                        with anyio.CancelScope(shield=True):
                            await self._thaw(self.feeds, None)

    async def roll_back(self, revision: int) -> tuple[Snapshot, dict[str, str]]:
        """The new snapshot, and why each sink that has not written it has not."""
        async with self._running() as feeds:
            if not (feed := feeds.running.get(CONFIG_FEED)) or not feed.sinks:
                message = "this server has no sinks, so nothing would write a rollback; send a request instead"
                raise InputError(message, status=409)
            earlier = await self._store.history.snapshot_at(revision, self._board.snapshot)
            await self.freezer.start(why=f"rolled back to revision {revision}")
            snapshot = await feed.differ.roll_back(earlier)
            feeds.tell()
        await self._await_sinks(snapshot, _WRITE_SECONDS)
        await self._store.require_saved(f"revision {revision} is published again, and writing is frozen")
        behind = {name: health for name, health in self._board.sinks.items() if health.revision < snapshot.revision}
        return snapshot, {name: health.error or "it is still writing" for name, health in behind.items()}

    async def _await_sinks(self, snapshot: Snapshot | None, seconds: float) -> None:
        with self._board.updates.subscribe() as updates, anyio.move_on_after(seconds):
            while snapshot and self._store.is_loaded and (not self.feeds or self._is_writing(snapshot)):
                await updates.receive()

    def _is_writing(self, snapshot: Snapshot) -> bool:
        """Whether a sink has yet to write it, to fail, or to say what it waits for."""
        revision, tried = snapshot.revision, self._board.tried
        return any(
            health.revision < revision and not (health.error and tried.get(name, 0) >= revision)
            for name, health in self._board.sinks.items()
        )

    def _seconds_left(self) -> float | None:
        freeze = self.freezer.freeze
        return freeze.until - time.time() if freeze and freeze.until else None

    async def _thaw(self, feeds: Feeds, client: str | None) -> Freeze | None:
        if ended := self.freezer.freeze:
            self.freezer.set(None)
            self._store.history.note_thaw(ended.rollback)
            log.info("writing is thawed", client=client, refused_requests=ended.refused or None)
            if feed := feeds.running.get(CONFIG_FEED):
                await feed.differ.resume()
            feeds.tell()
            await self._store.save()
        return ended

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Feeds]:
        """The operator's client may hang up, and half of a command would be worse than either end."""
        async with self.turn:
            with self._board.updates.subscribe() as updates, anyio.move_on_after(_START_SECONDS):
                while not self.feeds:
                    await updates.receive()
            if not self.feeds:
                cause = self._store.trouble.error or "try again shortly"
                raise TopocastError(f"the pipeline is not running, so nothing is being written: {cause}", status=503)
            with anyio.CancelScope(shield=True):
                yield self.feeds
