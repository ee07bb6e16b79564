"""What an operator can tell a running service: freeze, thaw and roll back."""

import time
from typing import TYPE_CHECKING

import anyio

from pipeline.errors import InputError, TopocastError
from pipeline.runtime.freeze import Freeze
from pipeline.runtime.messages import Snapshot
from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.telemetry.logs import log

if TYPE_CHECKING:
    from topocast.service.service import Service

_START_SECONDS = 10.0
# How long a rollback's reply waits for the sinks. They go on trying after it.
_WRITE_SECONDS = 40.0
# The wall clock may be set, so a long wait for it is cut into short ones.
_LONGEST_SLEEP = 30.0


async def freeze(service: "Service", seconds: float | None, why: str) -> Freeze:
    await _started(service)
    frozen = await service.freezer.start(seconds=seconds, why=why)
    service.board.touch()
    return frozen


async def thaw(service: "Service", *, client: str | None = None) -> Freeze | None:
    """Publishes what waited. Returns the freeze that it ended."""
    await _started(service)
    with anyio.CancelScope(shield=True):
        if ended := await service.freezer.end():
            log.info("writing is thawed", client=client, refused_requests=ended.refused or None)
            if service.feeds and (feed := service.feeds.running.get(CONFIG_FEED)):
                await feed.differ.resume()
            service.board.touch()
    return ended


async def thaw_when_due(service: "Service") -> None:
    with service.board.updates.subscribe() as updates:
        while True:
            until = service.freezer.freeze and service.freezer.freeze.until
            if until and until <= time.time():
                await thaw(service)
                continue
            with anyio.move_on_after(min(until - time.time(), _LONGEST_SLEEP) if until else None):
                await updates.receive()


async def roll_back(service: "Service", revision: int) -> tuple[Snapshot, dict[str, str]]:
    """The new snapshot, and why each sink that has not written it has not."""
    await _started(service)
    board, feed = service.board, service.feeds.running.get(CONFIG_FEED) if service.feeds else None
    if not feed or not feed.sinks:
        raise InputError(
            "this server has no sinks, so nothing would write a rollback; send a request instead", status=409
        )
    earlier = await service.store.history.snapshot_at(revision, board.snapshot)
    with anyio.CancelScope(shield=True):
        await service.freezer.start(why=f"rolled back to revision {revision}")
        snapshot = await feed.differ.roll_back(earlier)

    def unwritten() -> dict[str, str]:
        behind = {name: health for name, health in board.sinks.items() if health.revision != snapshot.revision}
        return {name: health.error or "it is still writing" for name, health in behind.items()}

    def is_trying(name: str) -> bool:
        health = board.sinks[name]
        return health.state != "failing" or (health.updated or 0) < snapshot.published

    with board.updates.subscribe() as updates, anyio.move_on_after(_WRITE_SECONDS):
        while any(map(is_trying, unwritten())):
            await updates.receive()
    return snapshot, unwritten()


async def _started(service: "Service") -> None:
    with anyio.move_on_after(_START_SECONDS):
        await service.running_jobs()
        return
    cause = service.store.error or "try again shortly"
    raise TopocastError(f"the pipeline is not running, so nothing is being written: {cause}", status=503)
