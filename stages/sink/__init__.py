"""Stage 6: keep one target equal to the newest snapshot. Each sink plans, applies and retries alone."""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from pipeline.errors import Failure
from pipeline.runtime.components import Change, Plan
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.freeze import Freezer
from pipeline.runtime.messages import Outcome, SinkResult, Snapshot
from pipeline.runtime.status import Board, Contest, SinkHealth
from pipeline.supervision import JOB_ATTEMPTS, backoff, keep_running
from pipeline.telemetry.logs import log
from stages.sink.delivery import MAX_SHOWN, Sink

MAX_LOGGED_CHARACTERS = 4096
# Watch events come in flurries, and one look serves them all.
SETTLE_SECONDS = 0.1
# Repairs of the same thing, this close together, mean that another writer is fighting us.
FIGHT_SECONDS = 60.0
FREE_REPAIRS = 3
_WAKE_WHILE_FAILING = 3.0


class SinkActor:
    """Runs every write to one target: for a configured sink with `run`, and for requests with `answer`."""

    def __init__(self, sink: Sink, board: Board, freezer: Freezer | None = None) -> None:
        self.sink = sink
        # In a dry run, all that its last plan would change.
        self.unwritten: Sequence[Change] = ()
        self._freezer = freezer or Freezer()
        self.results: Fanout[SinkResult] = Fanout()
        self._board = board
        self._health = board.sinks[sink.name] = SinkHealth(engine=sink.engine_name, dry_run=sink.dry_run)
        self._pause = anyio.CancelScope()
        # When to look again with no new outcome, and how soon a wake-up may bring that forward.
        self._next_look = math.inf
        self._rest_until = 0.0
        self._failures = 0
        self._input_changed = self._target_changed = False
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
                if not result.pending:
                    return result
                return await self._freezer.refusal() or outcome.in_context(Failure(result.pending))
            await anyio.sleep_until(self._next_look)

    def wake(self, *, drift: bool = True) -> None:
        self._input_changed |= not drift
        self._target_changed |= drift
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
        health, sink, revision, trace = self._health, self.sink, snapshot.revision, outcome.run.span
        is_repair = (
            self._target_changed and revision == health.revision and not self._input_changed and not self._failures
        )
        self._input_changed = self._target_changed = False
        if revision != health.revision:
            health.behind_since = health.behind_since or (snapshot.published if health.revision else time.time())
        apply = partial(self._unless_frozen, revision)
        result = await sink.deliver(
            snapshot.topology, trace if traced else None, confirmed=snapshot.confirmed, apply=apply
        )
        is_described = isinstance(result, Plan) and (sink.dry_run or (is_repair and not sink.postpones(result)))
        described = await sink.describe(result.writes[:MAX_SHOWN]) if isinstance(result, Plan) and is_described else []
        if isinstance(described, Failure):
            result, described = described, []
        if isinstance(result, Failure):
            self._failed(result, trace.trace_id)
        elif sink.postpones(result):
            self._target_changed |= is_repair
            self._look_by(anyio.current_time() + result.wait)
            if not self._failures:
                health.set("pending")
        else:
            self._failures, self._rest_until = 0, 0.0 if self._fights <= FREE_REPAIRS else self._rest_until
            self._target_changed |= is_repair and bool(result.pending)
            self._report_changes(result, described, revision, trace.trace_id, is_repair=is_repair)
            if not result.pending:
                await self._freezer.note_written(sink.name, revision)
            self._succeeded(result, revision, trace.trace_id)
        await self._tell_requests(outcome, result, traced=traced)
        self._board.touch()
        return result

    async def _unless_frozen(self, revision: int, write: Callable[[], Awaitable[None]]) -> str:
        if self._freezer.allows(self.sink.name, revision):
            # Each write to Kubernetes stands alone. A file's write and its reconfigure must both happen.
            with self._freezer.writing(can_stop=self.sink.engine.uses_kubernetes):
                await write()
                return ""
        return str(self._freezer.freeze or "writing was frozen")

    async def _tell_requests(self, outcome: Outcome, result: Plan[Any] | Failure, *, traced: bool) -> None:
        if len(self.results) and traced and (refusal := await self._freezer.refusal()):
            self.results.publish(SinkResult(outcome.run, refusal))
        elif isinstance(result, Failure):
            self.results.publish(SinkResult(outcome.run, result))
        elif not self.sink.postpones(result):
            self.results.publish(SinkResult(outcome.run, Failure(result.pending) if result.pending else result.output))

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
            earlier = self._health.contested if self._fights > FREE_REPAIRS + 1 else None
            since = earlier.since if earlier else time.time()
            self._health.contested = Contest(min(targets), since, time.time() + FIGHT_SECONDS)
            log.warning("another writer keeps changing a sink's target", sink=self.sink.name, target=min(targets))

    def _report_changes(
        self, plan: Plan[Any], described: Sequence[str], revision: int, trace_id: str, *, is_repair: bool
    ) -> None:
        health, name, writes = self._health, self.sink.name, plan.writes
        count = len(writes)
        first = tuple(_shortened(text) for text in described)
        if self.sink.dry_run:
            if first and first != health.planned:
                log.info("a dry run would write", sink=name, changes=count, first=first)
            health.changes, health.planned, self.unwritten = count, first, writes
        elif writes and is_repair:
            health.changes = count
            log.info(
                "a sink repaired someone else's edit", sink=name, revision=revision, changes=count, difference=first
            )
            self._count_repair(frozenset(change.target for change in writes))
        elif writes:
            health.changes = count
            log.info("a sink wrote", sink=name, revision=revision, changes=count, trace_id=trace_id)

    def _succeeded(self, plan: Plan[Any], revision: int, trace_id: str) -> None:
        health = self._health
        blind = [self._watch_failure.message] if self._watch_failure else []
        warnings, attention = (*blind, *plan.warnings)[:MAX_SHOWN], (*blind, *plan.attention)[:MAX_SHOWN]
        for warning in dict.fromkeys((*warnings, *attention)):
            if warning not in (*health.warnings, *health.attention):
                log.warning(warning, sink=self.sink.name if log.is_serving else None, trace_id=trace_id)
        health.warnings, health.attention = warnings, attention
        if plan.pending:
            health.set("pending", plan.pending)
        else:
            health.revision, health.behind_since = revision, None
            health.set("ok")


def _shortened(text: str) -> str:
    left_out = len(text) - MAX_LOGGED_CHARACTERS
    return f"{text[:MAX_LOGGED_CHARACTERS]}\n... and {left_out:,} more characters" if left_out > 0 else text
