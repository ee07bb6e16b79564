"""Stage 6: keep one target equal to the newest snapshot. Each sink plans, applies and retries alone."""

import math
from contextlib import suppress
from functools import partial
from heapq import nsmallest
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from pipeline.errors import Failure
from pipeline.model.revision import Snapshot
from pipeline.runtime.components import Plan
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Outcome, SinkResult
from pipeline.runtime.status import Board
from pipeline.state.freeze import Freezer
from pipeline.supervision import JOB_ATTEMPTS, backoff, keep_running
from pipeline.telemetry.tracing import SpanRef
from stages.sink.delivery import MAX_SHOWN, Sink
from stages.sink.report import SinkReport

# Watch events come in flurries, and one look serves them all.
SETTLE_SECONDS = 0.1
# Repairs of the same thing, this close together, mean that another writer is fighting us.
FIGHT_SECONDS = 60.0
FREE_REPAIRS = 3
# What a request's five attempts take when each fails at once. Slow ones get no more, so that the caller hears why.
REQUEST_SECONDS = 30.0
_WAKE_WHILE_FAILING = 3.0


class SinkActor:
    """The one loop that writes a target, for a configured sink and for a request."""

    def __init__(self, sink: Sink, board: Board, freezer: Freezer | None = None) -> None:
        self.sink, self._freezer = sink, freezer or Freezer()
        self.report = SinkReport(sink, board, self._freezer)
        self.results: Fanout[SinkResult] = Fanout()
        self._pause = anyio.CancelScope()
        # When to look again with no new outcome, and how soon a wake-up may bring that forward.
        self._next_look = math.inf
        self._rest_until = 0.0
        self._failures = 0
        self._input_changed = self._target_changed = False
        # The plan whose writes have begun in this look.
        self._begun: Plan[Any] | None = None
        self._fights = 0
        self._last_repair: tuple[float, frozenset[str]] = (-math.inf, frozenset())

    async def run(self, mailbox: MemoryObjectReceiveStream[Outcome]) -> None:
        outcome: Outcome | None = None
        async with anyio.create_task_group() as tasks:
            # A request's write is not repaired later.
            if not self.sink.is_request:
                watch, what = partial(self.sink.engine.watch, self.wake), f"sink {self.sink.name}'s watch"
                tasks.start_soon(partial(keep_running, watch, what=what, report=self._watched))
            with suppress(anyio.EndOfStream):
                while True:
                    fresh = await self._wait(mailbox)
                    outcome = fresh or outcome
                    if outcome and outcome.snapshot:
                        await self._look(outcome, outcome.snapshot, traced=fresh is not None)
            tasks.cancel_scope.cancel()

    def wake(self, *, drift: bool = True) -> None:
        self._input_changed |= not drift
        self._target_changed |= drift
        self._look_by(max(anyio.current_time() + SETTLE_SECONDS, self._rest_until if drift or self._failures else 0))

    def _look_by(self, deadline: float) -> None:
        if deadline < self._next_look:
            self._next_look = self._pause.deadline = deadline

    def _watched(self, failure: Failure | None) -> None:
        self.report.watch_failure = failure
        self.wake(drift=False)

    async def _wait(self, mailbox: MemoryObjectReceiveStream[Outcome]) -> Outcome | None:
        """The newest outcome, or `None` when it is time to look again without one."""
        fresh = None
        with anyio.CancelScope(deadline=self._next_look) as self._pause:
            fresh = await mailbox.receive()
        with suppress(anyio.WouldBlock, anyio.EndOfStream):
            fresh = mailbox.receive_nowait()
        self._next_look = math.inf
        return fresh

    async def _look(self, outcome: Outcome, snapshot: Snapshot, *, traced: bool) -> None:
        sink, report, revision, trace = self.sink, self.report, snapshot.revision, outcome.run.span
        is_drift = self._target_changed and not self._input_changed and not self._failures
        is_repair, was_frozen = is_drift and revision == report.health.revision, bool(self._freezer.freeze)
        self._input_changed = self._target_changed = report.is_stopped = False
        try:
            result, described = await self._deliver(snapshot, trace if traced else None, is_repair=is_repair)
        except anyio.get_cancelled_exc_class():
            # The target may have changed, and whoever looks next finds nothing to write and so nothing to tell.
            if self._begun:
                report.interrupted(self._begun, snapshot, trace.trace_id, is_repair=is_repair)
            raise
        report.tried(revision)
        if isinstance(result, Failure):
            self._failed()
            report.failed(result, trace.trace_id, self._begun)
        elif sink.postpones(result):
            self._target_changed |= is_repair
            self._look_by(anyio.current_time() + result.wait)
            report.postponed(is_failing=bool(self._failures))
        else:
            await self._succeeded(result, revision, is_repair=is_repair)
            report.succeeded(result, described, snapshot, trace.trace_id, is_repair=is_repair)
        await self._tell_requests(outcome, result, is_refused=(traced and was_frozen) or report.is_stopped)

    async def _deliver(
        self, snapshot: Snapshot, trace: SpanRef | None, *, is_repair: bool
    ) -> tuple[Plan[Any] | Failure, list[str]]:
        """The result, and the first of its writes in words if they are to be shown."""
        sink, apply, self._begun = self.sink, partial(self._unless_frozen, snapshot.revision), None
        result = await sink.deliver(snapshot.topology, trace, confirmed=snapshot.confirmed, apply=apply)
        if isinstance(result, Failure) or not (sink.dry_run or (is_repair and not sink.postpones(result))):
            return result, []
        described = await sink.describe(nsmallest(MAX_SHOWN, result.writes, key=lambda write: write.only_marks()))
        return (described, []) if isinstance(described, Failure) else (result, described)

    async def _unless_frozen(self, revision: int, plan: Plan[Any]) -> str:
        if self._freezer.allows(self.sink.name, revision):
            self._begun = plan
            # Each write to Kubernetes stands alone. A file's write and its reconfigure must both happen.
            with self._freezer.writing(can_stop=self.sink.engine.uses_kubernetes):
                await self.sink.engine.apply(plan.changes)
                return ""
        self.report.is_stopped = True
        return str(self._freezer.freeze or "writing was frozen")

    async def _tell_requests(self, outcome: Outcome, result: Plan[Any] | Failure, *, is_refused: bool) -> None:
        if len(self.results) and is_refused and (refusal := await self._freezer.refusal(self.sink.target_names)):
            self.results.publish(SinkResult(outcome.run, refusal))
        elif isinstance(result, Failure):
            retrying = result.transient and not result.retried and self._failures < JOB_ATTEMPTS
            self.results.publish(SinkResult(outcome.run, outcome.in_context(result), retrying))
        elif not self.sink.postpones(result):
            failure = Failure(result.pending, 409) if result.held else outcome.in_context(Failure(result.pending))
            output = failure if result.pending else result.output
            self.results.publish(SinkResult(outcome.run, output))

    def _failed(self) -> None:
        self._failures += 1
        # A request is tried again on Topograph's schedule.
        delay = backoff(self._failures) if self.sink.is_request else backoff(self._failures, first=0.5, longest=15)
        self._rest(min(delay, _WAKE_WHILE_FAILING))
        self._look_by(anyio.current_time() + delay)

    async def _succeeded(self, plan: Plan[Any], revision: int, *, is_repair: bool) -> None:
        self._failures, self._rest_until = 0, 0.0 if self._fights <= FREE_REPAIRS else self._rest_until
        self._target_changed |= is_repair and bool(plan.pending)
        if is_repair and plan.writes and not self.sink.dry_run:
            self._count_repair(frozenset(change.target for change in plan.writes))
        if not plan.pending:
            await self._freezer.note_written(self.sink.name, revision)

    def _rest(self, seconds: float) -> None:
        """Hold wake-ups back, also those that came during the last look."""
        self._rest_until = anyio.current_time() + seconds
        self._next_look = max(self._next_look, self._rest_until)

    def _count_repair(self, targets: frozenset[str]) -> None:
        now, (then, repaired) = anyio.current_time(), self._last_repair
        self._fights = self._fights + 1 if now - then < FIGHT_SECONDS and targets & repaired else 1
        self._last_repair = now, targets
        if self._fights > FREE_REPAIRS:
            self._rest(backoff(self._fights - FREE_REPAIRS, first=1))
            self.report.contested(min(targets), FIGHT_SECONDS, is_new=self._fights == FREE_REPAIRS + 1)


async def answer_request(
    sink: Sink, outcome: Outcome, freezer: Freezer | None = None, *, asked_at: float | None = None
) -> str | Failure:
    """Run a request's sink on one outcome, until it has written it or given up."""
    give_up_at = (anyio.current_time() if asked_at is None else asked_at) + REQUEST_SECONDS
    actor, outcomes = SinkActor(sink, Board(), freezer), Fanout[Outcome]()
    with outcomes.subscribe() as mailbox, actor.results.subscribe() as results:
        outcomes.publish(outcome)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(actor.run, mailbox)
            while (result := await results.receive()).retrying and anyio.current_time() < give_up_at:
                pass
            tasks.cancel_scope.cancel()
    return result.output
