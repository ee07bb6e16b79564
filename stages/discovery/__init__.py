"""Stage 3: list the cluster's nodes, then ask every provider where they are, all at once."""

import math
import time
from collections.abc import Sequence
from functools import partial

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream

from pipeline.conditions import PLAN, Condition
from pipeline.errors import Failure
from pipeline.formats.duration import format_duration
from pipeline.runtime.messages import Answer, Batch, Listing, Run, Scan, tick
from pipeline.runtime.status import Board
from pipeline.supervision import JOB_ATTEMPTS, attempt, backoff
from pipeline.telemetry.logs import log
from pipeline.telemetry.stage import stage_span
from pipeline.telemetry.tracing import Span, child_span
from stages.discovery.cluster import Cluster, ProviderEntry

# A wrong password or a missing file is no outage, but a feed with sinks must still get over it unaided.
RETRY_PERMANENT_AFTER = 300.0
# One event often changes what two providers say. Waiting this long for the slower one makes that one revision.
SLOW_PROVIDER_SECONDS = 5.0


class _Schedule:
    """When one provider is asked. It is never asked twice at once, so its answers stay in order."""

    def __init__(self, entry: ProviderEntry) -> None:
        self.entry = entry
        self.due = math.inf
        self.is_triggered = self.is_running = self.is_retrying = False
        # Whether the other providers' answers are sent on without waiting for its.
        self.is_late = False
        self.attempts = 0
        # How long its recent answers took, the latest counting most.
        self.usual_seconds = 0.0

    def failed(self, failure: Failure, *, persistent: bool) -> None:
        self.is_retrying = failure.transient and not failure.retried and self.attempts < JOB_ATTEMPTS
        if self.is_retrying or persistent:
            self.ask_within(backoff(self.attempts) if failure.transient else RETRY_PERMANENT_AFTER)

    def if_slow(self) -> Condition:
        """What to say if the answer that is now asked for takes too long."""
        name, usual = self.entry.id, self.usual_seconds
        usually = f"; it usually takes {format_duration(round(usual, 1) or 0.1)}" if usual else ""
        message = f"{name}: the provider has not answered yet{usually}"
        return Condition("discovery-slow", name, message, PLAN, after=max(5 * usual, 10.0 if usual else 60.0))

    def ask_within(self, seconds: float) -> None:
        self.due = min(self.due, anyio.current_time() + seconds)


class Discovery:
    """A failed provider is tried again, unless a batch comes first.

    A `persistent` feed never gives up; others do after a job's five attempts.
    """

    def __init__(self, cluster: Cluster, board: Board, *, timeout: float, persistent: bool) -> None:
        self._cluster, self._timeout, self._persistent = cluster, timeout, persistent
        self._conditions = board.conditions
        self._schedules = {entry.id: _Schedule(entry) for entry in cluster.providers}
        self._pause = anyio.CancelScope()
        self._answers: dict[str, Answer] = {}
        self._listing: tuple[int, Listing | Failure] = 0, Listing()
        # The latest run that has something to send, and when to send it even if a provider is still running.
        self._unsent: Run | None = None
        self._send_by = math.inf

    async def run(self, inbox: ObjectReceiveStream[Batch], outbox: ObjectSendStream[Scan[Answer]]) -> None:
        schedules, batch = self._schedules.values(), None
        async with inbox, outbox, anyio.create_task_group() as tasks:
            while True:
                try:
                    batch = await self._wait(inbox) or batch
                except anyio.EndOfStream:
                    tasks.cancel_scope.cancel()
                    return
                if scan := self._scan():
                    await outbox.send(scan)
                    del scan
                now = anyio.current_time()
                if batch and (due := [one for one in schedules if not one.is_running and one.due <= now]):
                    is_triggered = any(one.is_triggered for one in due)
                    for one in due:
                        one.attempts = 1 if one.is_triggered else one.attempts + 1
                        one.due, one.is_triggered, one.is_running, one.is_retrying = math.inf, False, True, False
                    tasks.start_soon(self._discover, due, batch if is_triggered else _retry_of(batch))

    def retry(self, provider: str, *, urgent: bool) -> None:
        """Ask again a provider whose answer could not be used whole. What was carried forward is not urgent."""
        if self._persistent and not (schedule := self._schedules[provider]).is_running:
            first, longest = (2, 30) if urgent else (60, RETRY_PERMANENT_AFTER)
            schedule.ask_within(backoff(schedule.attempts, first=first, longest=longest))
            self._pause.cancel()

    def rescan_within(self, seconds: float) -> None:
        if self._persistent:
            for schedule in self._schedules.values():
                schedule.ask_within(seconds)
            self._pause.cancel()

    async def _wait(self, inbox: ObjectReceiveStream[Batch]) -> Batch | None:
        """While every provider is running, the next batch stays with debounce and grows."""
        idle = [schedule.due for schedule in self._schedules.values() if not schedule.is_running]
        batch = None
        with anyio.CancelScope(deadline=min([*idle, self._sending_time()])) as self._pause:
            if not idle:
                await anyio.sleep_forever()
            batch = await inbox.receive()
        for name, schedule in self._schedules.items():
            if batch and not batch.providers.isdisjoint(("", name)):
                schedule.due, schedule.is_triggered = -math.inf, True
        return batch

    def _sending_time(self) -> float:
        is_waiting = any(schedule.is_running and not schedule.is_late for schedule in self._schedules.values())
        return self._send_by if is_waiting or not self._unsent else -math.inf

    def _scan(self) -> Scan[Answer] | None:
        if not (run := self._unsent) or self._sending_time() > anyio.current_time():
            return None
        self._unsent, self._send_by = None, math.inf
        for schedule in self._schedules.values():
            schedule.is_late |= schedule.is_running
        started, listing = self._listing
        if isinstance(listing, Listing):
            started = min(self._answers[name].started if name in self._answers else 0 for name in self._schedules)
        retrying = any(schedule.is_retrying for schedule in self._schedules.values())
        return Scan(Run(started, run.span, retrying, run.began, run.reasons), listing, dict(self._answers))

    async def _discover(self, due: Sequence[_Schedule], batch: Batch) -> None:
        run = Run(tick(), batch.span, began=time.monotonic(), reasons=batch.reasons)
        names = ", ".join(schedule.entry.id for schedule in due)

        async def ask(schedule: _Schedule, listing: Listing) -> None:
            with child_span("topocast.provider", {"topocast.provider": schedule.entry.id}) as own:
                answer = await self._cluster.ask(schedule.entry, listing, started=run.started, timeout=self._timeout)
                failure = answer.findings if isinstance(answer.findings, Failure) else None
                if own and failure:
                    own.fail(failure)
            self._answers[schedule.entry.id] = answer
            ended(schedule, failure)

        def ended(schedule: _Schedule, failure: Failure | None) -> None:
            schedule.is_running, schedule.is_late = False, failure is not None
            self._conditions.clear(schedule)
            if not failure:
                took = time.monotonic() - run.began
                schedule.usual_seconds = (took + (schedule.usual_seconds or took)) / 2
            else:
                span.fail(failure)
                schedule.failed(failure, persistent=self._persistent)
            self._unsent, self._send_by = run, min(self._send_by, anyio.current_time() + SLOW_PROVIDER_SECONDS)
            self._pause.cancel()

        for schedule in due:
            self._conditions.set(schedule, schedule.if_slow())
        with stage_span("discovery", batch.span, {"topocast.provider": names}) as span:
            log.debug("discovering", provider=names, reasons=batch.reasons, triggers=batch.triggers)
            listing = await attempt(self._cluster.list, what=f"discovery by {names}", timeout=self._timeout)
            self._listing = max(self._listing, (run.started, listing), key=lambda pair: pair[0])
            async with anyio.create_task_group() as tasks:
                for schedule in due:
                    if isinstance(listing, Failure):
                        ended(schedule, listing)
                    else:
                        tasks.start_soon(partial(ask, schedule, listing))


def _retry_of(last: Batch) -> Batch:
    reasons = tuple(f"another look after: {reason}" for reason in last.reasons)
    span = Span(
        "topocast.debounce", links=[last.span], attributes={"topocast.triggers": 0, "topocast.reasons": reasons}
    )
    span.end()
    return Batch(reasons, 0, span.ref)
