"""Tells how a sink fares: on the status board, in its conditions and in the log."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from pipeline.conditions import PLAN, VALIDATE, Command, Condition
from pipeline.errors import Failure
from pipeline.model.revision import Snapshot
from pipeline.runtime.components import Change, Plan
from pipeline.runtime.messages import Outcome
from pipeline.runtime.status import Board, Contest, SinkHealth
from pipeline.state.document import WRITES, Write
from pipeline.state.freeze import Freezer
from pipeline.telemetry.logs import log
from stages.sink.delivery import MAX_SHOWN, Sink

MAX_LOGGED_CHARACTERS = 4096
# A sink that is only busy writing needs nobody.
BEHIND_SECONDS = 10.0
# They are part of every save of the state.
WRITES_KEPT = 50
_MAX_CAUSE_CHARACTERS = 200


class SinkReport:
    def __init__(self, sink: Sink, board: Board, freezer: Freezer) -> None:
        self._sink, self._board, self._freezer = sink, board, freezer
        self.health = board.sinks[sink.name] = SinkHealth(
            engine=sink.engine_name, dry_run=sink.dry_run, startup_taints=sink.engine.startup_taints()
        )
        # In a dry run, all that its last plan would change.
        self.unwritten: Sequence[Change] = ()
        self.watch_failure: Failure | None = None
        # Whether the freeze stopped its last write.
        self.is_stopped = False
        # The cause of a write that has failed half way. The attempt that completes it no longer sees that.
        self._unfinished = ""
        self._read_back: Sequence[Condition] = ()
        self._started = time.time()
        # The newest revision that it was given. After a reload it answers for the one that is published.
        self._wanted = board.revision if board.discovery.state != "pending" else 0
        self.tell()

    def expect(self, outcome: Outcome) -> None:
        health, snapshot = self.health, outcome.snapshot
        if snapshot:
            self._wanted = snapshot.revision
            if snapshot.revision != health.revision:
                health.behind_since = health.behind_since or (snapshot.published if health.revision else time.time())
        self.tell()

    def tried(self, revision: int) -> None:
        self._board.tried[self._sink.name] = revision

    def failed(self, failure: Failure, trace_id: str, begun: Plan[Any] | None) -> None:
        self._unfinished = (begun and begun.cause) or self._unfinished
        # A request's failure is logged with its answer.
        if failure.message != self.health.error and not self._sink.is_request:
            log.warning("a sink is failing", sink=self._sink.name, error=failure.message, trace_id=trace_id)
        self.health.set("failing", failure.message)
        self.health.read_back = "unchecked"
        self.tell()

    def postponed(self, *, is_failing: bool) -> None:
        if not is_failing:
            self.health.set("pending")
        self.tell()

    def contested(self, target: str, seconds: float, *, is_new: bool) -> None:
        now, earlier = time.time(), None if is_new else self.health.contested
        self.health.contested = Contest(target, earlier.since if earlier else now, now + seconds)
        log.warning("another writer keeps changing a sink's target", sink=self._sink.name, target=target)

    def interrupted(self, plan: Plan[Any], snapshot: Snapshot, trace_id: str, *, is_repair: bool) -> None:
        """A stop or a reload came between the start of a write and the end of its read-back."""
        cause = plan.cause or self._cause(snapshot, is_repair=is_repair)
        self._remember_write(f"interrupted: {cause}")
        log.info("a sink was interrupted as it wrote", sink=self._sink.name, cause=cause, trace_id=trace_id)
        self._log_new(plan.warnings[:MAX_SHOWN], trace_id)

    def succeeded(
        self, plan: Plan[Any], described: Sequence[str], snapshot: Snapshot, trace_id: str, *, is_repair: bool
    ) -> None:
        revision, self._read_back = snapshot.revision, plan.conditions
        if plan.writes and not self._sink.dry_run:
            self._remember_write(plan.cause or self._cause(snapshot, is_repair=is_repair))
            self._board.last_writes[self._sink.name] = plan.writes
        self._unfinished = self._unfinished if plan.pending else ""
        engine = self._sink.engine
        self._board.note_names(self._sink.name, engine.switch_names(snapshot.topology), engine.block_nodes())
        self._note_writes(plan.writes, tuple(map(_shortened, described)), revision, trace_id, is_repair=is_repair)
        health, blind = self.health, [self.watch_failure.message] if self.watch_failure else []
        warnings, attention = (*blind, *plan.warnings)[:MAX_SHOWN], (*blind, *plan.attention)[:MAX_SHOWN]
        self._log_new((*warnings, *attention), trace_id)
        for note in set(plan.unchecked).difference(health.warnings):
            log.info(note, sink=self._sink.name)
        health.warnings, health.attention = (*warnings, *plan.unchecked), attention
        health.change, health.hurts = plan.held or None, self._sink.gate.harms[:MAX_SHOWN]
        health.held_for = plan.cause if plan.held else ""
        # The reconciler plans against what its watches show.
        is_watched = engine.uses_kubernetes and not (blind or plan.pending)
        is_compared = (is_watched if plan.is_compared is None else plan.is_compared) and not self._sink.dry_run
        is_stale = any(one.kind == "scheduler-stale" for one in plan.conditions)
        health.read_back = "stale" if is_stale else "same" if is_compared else "unchecked"
        if plan.pending:
            health.set("held" if plan.held else "pending", plan.pending)
        else:
            health.revision, health.behind_since = revision, time.time() if revision < self._wanted else None
            health.set("ok")
        self.tell()

    def _log_new(self, warnings: Iterable[str], trace_id: str) -> None:
        for warning in dict.fromkeys(warnings):
            if warning not in (*self.health.warnings, *self.health.attention):
                log.warning(warning, sink=self._sink.name if log.is_serving else None, trace_id=trace_id)

    def _cause(self, snapshot: Snapshot, *, is_repair: bool) -> str:
        if self._unfinished:
            return self._unfinished
        if self._sink.is_request:
            return "a request"
        if is_repair:
            return "the repair of someone else's edit"
        if snapshot.revision == self.health.revision:
            return "a change on the scheduler's side"
        is_old = not self.health.revision and snapshot.published < self._started
        return "a start, or a new config" if is_old else f"revision {snapshot.revision}: {snapshot.cause}"

    def _remember_write(self, cause: str) -> None:
        memory = self._sink.engine.context.memory.part(WRITES)
        write = Write(self._sink.name, time.time(), cause[:_MAX_CAUSE_CHARACTERS])
        memory.note([*(memory.recall(list[Write]) or ()), write][-WRITES_KEPT:])

    def tell(self) -> None:
        self._board.conditions.set(self, *self._conditions())
        self._board.touch()

    def _note_writes(
        self, writes: Sequence[Change], first: tuple[str, ...], revision: int, trace_id: str, *, is_repair: bool
    ) -> None:
        health, name, count = self.health, self._sink.name, len(writes)
        if self._sink.dry_run:
            if first and first != health.planned:
                log.info("a dry run would write", sink=name, changes=count, first=first)
            health.changes, health.planned, self.unwritten = count, first, writes
        elif writes and is_repair:
            health.changes = count
            log.info(
                "a sink repaired someone else's edit", sink=name, revision=revision, changes=count, difference=first
            )
        elif writes:
            health.changes = count
            log.info("a sink wrote", sink=name, revision=revision, changes=count, trace_id=trace_id)

    def _conditions(self) -> Iterator[Condition | None]:
        health, name = self.health, self._sink.name
        if not self._sink.targets:
            message = f"{name}: the sink has nowhere to write; give it a topologyConfigPath, or remove it"
            yield Condition("sink-without-target", name, message, VALIDATE)
        if health.state == "failing":
            yield Condition("sink-failing", name, f"{name}: {health.error}", PLAN)
        elif health.dry_run:
            return
        else:
            yield self._why_unwritten()
        if contest := health.contested:
            message = f"{name}: another writer keeps changing {contest.target}; stop one of the two"
            yield Condition("sink-contested", name, message, PLAN, contest.since, until=contest.until)
        yield from (Condition("sink-needs-action", matter, f"{name}: {matter}", PLAN) for matter in health.attention)
        yield from (replace(one, message=f"{name}: {one.message}") for one in self._read_back)

    def _why_unwritten(self) -> Condition | None:
        health, name = self.health, self._sink.name
        if health.change:
            return Condition("held", name, f"{name}: {health.error}", Command(f"accept {health.change}"))
        if self._freezer.freeze:
            message = f"{name}: the target is missing or does not hold revision {self._wanted}, and writing is frozen"
            return Condition("sink-pending", name, message, PLAN) if self.is_stopped else None
        if health.state == "pending" and health.error:
            return Condition("sink-pending", name, f"{name}: {health.error}", PLAN)
        if not self._wanted or (health.state == "ok" and health.revision == self._wanted):
            return None
        message, after = f"{name}: the target does not hold the newest revision yet", BEHIND_SECONDS
        return Condition("sink-behind", name, message, PLAN, health.behind_since or 0, after * (health.state == "ok"))


def _shortened(text: str) -> str:
    left_out = len(text) - MAX_LOGGED_CHARACTERS
    return f"{text[:MAX_LOGGED_CHARACTERS]}\n... and {left_out:,} more characters" if left_out > 0 else text
