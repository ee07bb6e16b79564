"""Stage 6: keep one target equal to the newest snapshot. Each sink plans, applies and retries alone."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from pipeline.errors import Failure
from pipeline.model.topology import Topology as Topology
from pipeline.runtime.components import Engine as Engine
from pipeline.runtime.components import Plan
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Outcome, SinkResult, Snapshot
from pipeline.runtime.status import Board, SinkHealth
from pipeline.supervision import JOB_ATTEMPTS, backoff, keep_running
from pipeline.supervision import attempt as attempt
from pipeline.telemetry.logs import log
from pipeline.telemetry.stage import stage_span as stage_span
from pipeline.telemetry.tracing import SpanRef as SpanRef
from stages.sink.delivery import Sink

MAX_SHOWN = 20
# Watch events come in flurries, and one look serves them all.
SETTLE_SECONDS = 0.1
# Repairs of the same thing, this close together, mean that another writer is fighting us.
FIGHT_SECONDS = 60.0
FREE_REPAIRS = 3
_WAKE_WHILE_FAILING = 3.0


class SinkActor:
    """Runs every write to one target: for a configured sink with `run`, and for requests with `answer`."""

    def __init__(self, sink: Sink, board: Board) -> None:
        self.sink = sink
        self.results: Fanout[SinkResult] = Fanout()
        self._board = board
        self._health = board.sinks[sink.name] = SinkHealth(engine=sink.engine_name, dry_run=sink.dry_run)
        self._pause = anyio.CancelScope()
        # When to look again with no new outcome, and how soon a wake-up may bring that forward.
        self._next_look = math.inf
        self._rest_until = 0.0
        self._failures = 0
        self._input_changed = False
        self._watch_failure: Failure | None = None
        self._fights = 0
        self._last_repair: tuple[float, frozenset[str]] = (-math.inf, frozenset())

    async def run(self, mailbox: MemoryObjectReceiveStream[Outcome]) -> None:
        outcome: Outcome | None = None
        watch = partial(self.sink.engine.watch, self.wake)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(partial(keep_running, watch, what=f"sink {self.sink.name}'s watch", report=self._watched))
            with suppress(anyio.EndOfStream):
                while True:
                    fresh = await self._wait(mailbox)
                    outcome = fresh or outcome
                    if outcome and outcome.snapshot:
                        await self._look(outcome, outcome.snapshot, traced=fresh is not None)
            tasks.cancel_scope.cancel()

    async def answer(self, sink: Sink, outcome: Outcome, *, give_up_at: float = 0.0) -> Plan[Any] | Failure:
        """Deliver one outcome through a request's sink. An outage is tried again on Topograph's schedule."""
        assert outcome.snapshot
        self.sink, self._failures, traced = sink, 0, True
        while True:
            self._next_look, self._input_changed = math.inf, True
            result, traced = await self._look(outcome, outcome.snapshot, traced=traced), False
            if isinstance(result, Failure):
                is_late = self._failures == JOB_ATTEMPTS or anyio.current_time() >= give_up_at
                if is_late or not result.transient or result.retried:
                    return outcome.in_context(result)
            elif not sink.postpones(result):
                return outcome.in_context(Failure(result.pending)) if result.pending else result
            await anyio.sleep_until(self._next_look)

    def wake(self, *, drift: bool = True) -> None:
        self._input_changed |= not drift
        soonest = max(anyio.current_time() + SETTLE_SECONDS, self._rest_until if drift or self._failures else 0)
        # Guarantee 4: someone else's edit is put back.
        self._look_by(soonest)

    def _look_by(self, deadline: float) -> None:
        if deadline < self._next_look:
            self._next_look = self._pause.deadline = deadline

    def _watched(self, failure: Failure | None) -> None:
        self._watch_failure = failure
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

    async def _look(self, outcome: Outcome, snapshot: Snapshot, *, traced: bool) -> Plan[Any] | Failure:
        health, sink = self._health, self.sink
        repairing = snapshot.revision == health.revision and not self._input_changed and not self._failures
        self._input_changed = False
        if snapshot.revision != health.revision:
            health.behind_since = health.behind_since or snapshot.published
        result = await sink.deliver(
            snapshot.topology, outcome.run.span if traced else None, confirmed=snapshot.confirmed
        )
        planned = await sink.describe(result.changes[:MAX_SHOWN]) if sink.dry_run and isinstance(result, Plan) else []
        trace_id = outcome.run.span.trace_id
        if isinstance(planned, Failure):
            result, planned = planned, []
        if isinstance(result, Failure):
            self._failed(result, trace_id)
            self.results.publish(SinkResult(outcome.run, result))
        elif sink.postpones(result):
            self._look_by(anyio.current_time() + result.wait)
            if not self._failures:
                health.set("pending")
        else:
            self._failures, self._rest_until = 0, 0.0 if self._fights <= FREE_REPAIRS else self._rest_until
            if repairing and result.changes and not sink.dry_run:
                self._count_repair(frozenset(change.target for change in result.changes))
            self._succeeded(result, planned, snapshot.revision, trace_id)
            self.results.publish(SinkResult(outcome.run, Failure(result.pending) if result.pending else result.output))
        self._board.touch()
        return result

    def _failed(self, failure: Failure, trace_id: str) -> None:
        self._failures += 1
        is_request = self.sink.engine.context.is_request
        delay = backoff(self._failures) if is_request else backoff(self._failures, first=0.5, longest=15)
        self._rest(min(delay, _WAKE_WHILE_FAILING))
        self._look_by(anyio.current_time() + delay)
        # A request's failure is logged with its answer.
        if failure.message != self._health.error and not is_request:
            log.warning("a sink is failing", sink=self.sink.name, error=failure.message, trace_id=trace_id)
        self._health.set("failing", failure.message)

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
            log.warning("another writer keeps changing a sink's target", sink=self.sink.name, target=min(targets))

    def _succeeded(self, plan: Plan[Any], described: Sequence[str], revision: int, trace_id: str) -> None:
        health = self._health
        warnings = [self._watch_failure.message, *plan.warnings] if self._watch_failure else plan.warnings
        for warning in warnings[:MAX_SHOWN]:
            if warning not in health.warnings:
                log.warning(warning, sink=self.sink.name if log.is_serving else None, trace_id=trace_id)
        health.warnings, health.attention = tuple(warnings[:MAX_SHOWN]), tuple(plan.attention[:MAX_SHOWN])
        if self.sink.dry_run:
            planned = tuple(text[:4096] for text in described)
            if planned and planned != health.planned:
                log.info("a dry run would write", sink=self.sink.name, changes=len(plan.changes), first=planned)
            health.changes, health.planned = len(plan.changes), planned
        elif plan.changes:
            log.info(
                "a sink wrote", sink=self.sink.name, revision=revision, changes=len(plan.changes), trace_id=trace_id
            )
            health.changes = len(plan.changes)
        if plan.pending:
            health.set("pending", plan.pending)
        else:
            health.revision, health.behind_since = revision, None
            health.set("ok")
