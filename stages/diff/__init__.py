"""Stage 5: decide what is published. This is the one stage that remembers."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import ObjectReceiveStream
from msgspec.structs import replace

from pipeline.errors import Failure, InputError
from pipeline.model.facet import DOMAINS
from pipeline.model.problems import Problem
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Listing, Outcome, Reading, Run, Scan
from pipeline.runtime.status import DIFF, Board
from pipeline.state.document import Freeze
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from pipeline.telemetry.tracing import Span, SpanRef
from stages.diff.conditions import conditions_of
from stages.diff.guard import Rules
from stages.diff.journal import Journal
from stages.diff.ledger import Ledger
from stages.diff.report import outcome_of, report, report_hold, report_snapshot, trace
from stages.diff.step import step

# A timer that fired a little early would find a change not quite settled.
_SETTLE_MARGIN = 0.05


class Rescans(Protocol):
    def retry(self, provider: str, *, urgent: bool) -> None: ...

    def rescan_within(self, seconds: float) -> None: ...


class Inspector(Protocol):
    async def inspect(self, topology: Topology, *, remembers: bool) -> Sequence[Problem]:
        """All the problems of a topology. The same cables may come twice."""


class Differ:
    """A discovery, an acceptance and a thaw all take the same step. With no `journal`, each discovery stands alone."""

    def __init__(
        self,
        rules: Rules,
        board: Board,
        journal: Journal | None = None,
        *,
        rescans: Rescans | None = None,
        inspector: Inspector | None = None,
    ) -> None:
        self.outcomes: Fanout[Outcome] = Fanout()
        self._rules, self._board, self._journal = rules, board, journal
        self._rescans, self._inspector, self._lock = rescans, inspector, anyio.Lock()
        self._ledger = journal.ledger if journal else Ledger()
        # The latest scan that listed the nodes.
        self._scan: Scan[Reading] | None = None
        self._outcome = Outcome(Run(0, SpanRef("")), journal.snapshot if journal else None, hold=self._ledger.hold)
        board.snapshot = self._outcome.snapshot or board.snapshot
        self.tell()

    async def run(self, inbox: ObjectReceiveStream[Scan[Reading]]) -> None:
        if self._outcome.snapshot and self._outcome.snapshot.confirmed:
            # A rollback that a reload or a restart came between may not be written yet.
            self.outcomes.publish(self._outcome)
        async with inbox:
            async for scan in inbox:
                await self.judge(scan)
                del scan

    async def judge(self, scan: Scan[Reading]) -> Outcome:
        async with self._lock:
            outcome = await self._advance(scan, "; ".join(scan.run.reasons))
            self._board.discovery.runs += 1
            return outcome

    async def accept(self, change: str) -> bool:
        """Publish the change with that ID. False if it is not one that is on offer."""
        async with self._lock:
            if not self._scan or not self._ledger.offers(change):
                return False
            if self._freeze:
                raise InputError(f"{self._freeze}; run topocast thaw first", status=409)
            accepted = self._ledger.accepted
            # The operator's client may hang up, and half of a publication would be worse than either end.
            with anyio.CancelScope(shield=True):
                await self._again(self._scan, f"change {change} was accepted", accept=change)
            return self._ledger.accepted > accepted

    async def resume(self) -> None:
        """After a freeze, publish what the latest discovery found, and have every sink look again."""
        async with self._lock:
            if self._scan:
                await self._again(self._scan, "writing was thawed")
            elif journal := self._journal:
                await journal.publish(self._ledger, cause="", trace_id="")
                self._outcome = replace(self._outcome, snapshot=journal.snapshot)
                report_snapshot(self._board, journal.snapshot)
                self.outcomes.publish(self._outcome)

    async def roll_back(self, earlier: Snapshot) -> Snapshot:
        """Call this while frozen. The ledger stays as it is, so that a thaw publishes the truth again."""
        journal = self._journal
        assert journal
        async with self._lock:
            before = journal.snapshot
            span = Span("topocast.rollback", attributes={"topocast.reason": f"rollback to revision {earlier.revision}"})
            snapshot = await journal.roll_back(earlier, trace_id=span.ref.trace_id)
            self._board.waiting = journal.waiting
            self._outcome = replace(self._outcome, run=replace(self._outcome.run, span=span.ref), snapshot=snapshot)
            trace(span, before, replace(self._outcome, failure=None))
            span.end()
            report_snapshot(self._board, snapshot)
            self.tell()
            self.outcomes.publish(self._outcome)
            return snapshot

    async def follow(self, snapshot: Snapshot) -> None:
        """Take over a snapshot that another differ has guarded, to judge later discoveries by."""
        journal = self._journal
        assert journal
        async with self._lock:
            if self._ledger.hold or self._ledger.topology.nodes is not snapshot.topology.nodes:
                await journal.follow(snapshot)
                self._ledger, self._outcome = journal.ledger, Outcome(self._outcome.run, snapshot)
                self.tell()

    def tell(self) -> None:
        """Bring the board up to date with the hold and the freeze."""
        report_hold(self._board, self._ledger.hold, self._freeze)
        # Nobody watches a feed that has no memory, and its cables are inspected only if someone asks.
        if self._journal:
            self._board.conditions.set(DIFF, *conditions_of(self._board, self._ledger.unseen_loss, self._freeze))

    @property
    def _freeze(self) -> Freeze | None:
        return self._journal.freezer.freeze if self._journal else None

    async def _again(self, scan: Scan[Reading], cause: str, *, accept: str = "") -> None:
        """The same scan once more. If a later one could not list the nodes, discovery is still failing after it."""
        later = self._outcome
        await self._advance(scan, cause, accept=accept)
        if later.failure and not later.scan:
            await self._advance(Scan(later.run, later.failure), cause)

    async def _advance(self, scan: Scan[Reading], cause: str, *, accept: str = "") -> Outcome:
        before = self._outcome.snapshot if self._journal else None
        with stage_span("diff", scan.run.span, {"topocast.accepted": accept} if accept else {}) as span:
            outcome = await attempt(partial(self._step, scan, cause, accept), what="diff")
            if isinstance(outcome, Failure):
                outcome = Outcome(scan.run, self._outcome.snapshot, outcome, self._ledger.hold)
            trace(span, before, outcome)
        self._outcome = outcome
        report(self._board, self._ledger, outcome)
        self.tell()
        self.outcomes.publish(outcome)
        return outcome

    async def _step(self, scan: Scan[Reading], cause: str, accept: str) -> Outcome | Failure:
        if not isinstance(listing := scan.listing, Listing):
            return listing
        journal, now = self._journal, time.time()
        before = self._ledger if journal else Ledger()
        listed = sum(len(one.inventory.members) for one in scan.answers.values() if one.inventory)
        work = partial(step, before, listing, scan.answers, rules=self._rules, now=now, accept=accept)
        ledger = await compute(partial(work, is_frozen=bool(self._freeze)), size=len(before.identities) + listed)
        ledger = await self._inspected(ledger)
        trace_id, topology = scan.run.span.trace_id, ledger.topology
        if journal:
            await journal.publish(ledger, cause=cause, trace_id=trace_id)
            snapshot, self._board.waiting = journal.snapshot, journal.waiting
        else:
            is_ready = ledger.is_confirmed and topology.nodes
            snapshot = Snapshot(1, published=now, trace_id=trace_id, topology=topology) if is_ready else None
        self._ledger, self._scan = ledger, scan
        if self._rescans:
            _schedule_rescans(self._rescans, before, ledger, self._rules, now)
        return outcome_of(scan, ledger, snapshot, self._freeze)

    async def _inspected(self, ledger: Ledger) -> Ledger:
        if not self._inspector:
            return ledger
        problems = await self._inspector.inspect(ledger.topology, remembers=self._journal is not None)
        topology = replace(ledger.topology, problems=problems)
        topology.reuse_places(ledger.topology)
        return replace(ledger, topology=topology)


def _schedule_rescans(rescans: Rescans, before: Ledger, after: Ledger, rules: Rules, now: float) -> None:
    for name, reading in after.latest.items():
        if name in before.latest and reading.started == before.latest[name].started:
            continue
        failures = [seen.failure for seen in reading.facets.values() if seen.failure]
        if any(one.is_empty_answer for one in failures) or any(share.suspect for _, share in after.shares_of(name)):
            rescans.retry(name, urgent=True)
        elif not reading.failure and (after.hold or failures or any(one.partial for one in reading.facets.values())):
            rescans.retry(name, urgent=False)
    looks = [rules.next_look(tables, now) for tables in after.tables.values()]
    # A lapse may have ended since its provider answered, or while that is still at work.
    looks += (end if end > now else now + 2 for end in _ends_of_lapses(after, rules))
    if math.isfinite(due := min(looks)):
        rescans.rescan_within(due - now + _SETTLE_MARGIN)


def _ends_of_lapses(ledger: Ledger, rules: Rules) -> Iterator[float]:
    for provider, since in ledger.lapses.items():
        if since and (seen := ledger.latest[provider].facets.get(DOMAINS)) and not seen.failure:
            yield from (at + rules.lapse for at in since.values() if at + rules.lapse > seen.at)
