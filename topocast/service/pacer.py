"""Spaces reloads out, so that none of them defeats the bound on freshness."""

from contextlib import ExitStack, suppress

import anyio

from pipeline.runtime.stored_snapshot import CONFIG_FEED
from pipeline.telemetry.logs import log
from topocast.config.settings import Settings
from topocast.feed.actors import Feed
from topocast.service.requests.jobs import Jobs
from topocast.service.service import Service

_FIRST_PATIENCE_SECONDS = 5.0
_POLL_SECONDS = 0.2


class Pacer:
    """A reload starts the pipeline afresh, so one after another could keep it from ever writing.

    Each gives the first pass after the last one time to end. That time is short at first, so that the fix for a
    config that hangs is not kept waiting, and doubles for as long as passes are cut short.
    """

    def __init__(self) -> None:
        self._patience, self._deadline = 0.0, 0.0
        self._ended = anyio.Event()

    async def wait(self) -> None:
        if not self._ended.is_set() and anyio.current_time() < self._deadline:
            log.info("a reload waits for the discovery that the last one started")
            with anyio.CancelScope(deadline=self._deadline):
                await self._ended.wait()

    def restarting(self, settings: Settings) -> None:
        self._patience = max(_FIRST_PATIENCE_SECONDS, 0 if self._ended.is_set() else 2 * self._patience)
        self._patience = min(self._patience, 2 * settings.discovery_timeout + _FIRST_PATIENCE_SECONDS)
        self._deadline, self._ended = anyio.current_time() + self._patience, anyio.Event()

    async def follow(self, service: Service, stopping: Jobs | None) -> None:
        """Watch the first pass of the pipeline that takes over from the one with these jobs."""
        ended = self._ended
        with service.board.updates.subscribe() as updates:
            while service.jobs in (None, stopping) and service.is_leader:
                await updates.receive()
        waiting = [(ticket, ticket.answer) for ticket in service.results.pending.values()]
        if service.feeds and (feed := service.feeds.running.get(CONFIG_FEED)) and feed.sinks:
            await _first_pass(feed, service)
        while any(ticket.answer is answer and not ticket.is_current for ticket, answer in waiting):  # noqa: ASYNC110
            await anyio.sleep(_POLL_SECONDS)
        ended.set()


async def _first_pass(feed: Feed, service: Service) -> None:
    """Until a discovery has ended, and each sink has tried to write it."""
    with ExitStack() as stack, suppress(anyio.EndOfStream):
        outcomes = stack.enter_context(feed.outcomes.subscribe())
        while not (outcome := await outcomes.receive()).run.started:
            pass
        # A frozen sink writes nothing, and would count whoever waits for it as a refused request.
        if not outcome.snapshot or service.freezer.freeze:
            return
        for results in [stack.enter_context(sink.results.subscribe()) for sink in feed.sinks]:
            while (await results.receive()).run.started < outcome.run.started:
                pass
