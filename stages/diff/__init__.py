"""Stage 5: decide what is published. This is the one stage that remembers."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import ObjectReceiveStream
from msgspec.structs import replace

from pipeline.errors import Failure, InputError
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.freeze import Freezer
from pipeline.runtime.history import History
from pipeline.runtime.messages import Candidate, Listing, Outcome, Run, Snapshot
from pipeline.runtime.state import Memory
from pipeline.runtime.status import Board
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from pipeline.telemetry.tracing import Span, SpanRef
from stages.diff.assemble import Assembled
from stages.diff.decide import Decision, Offer, decide, held_change, unseen_change
from stages.diff.guard import Rules
from stages.diff.knowledge import Knowledge, absorb, with_unlisted
from stages.diff.publisher import Publisher
from stages.diff.report import outcome_of, report, report_snapshot, trace, why_held
from stages.diff.rollback import rolled_back

# A timer that fired a little early would find a change not quite settled.
_SETTLE_MARGIN = 0.05


class Rescans(Protocol):
    def retry(self, provider: str, *, urgent: bool) -> None: ...

    def rescan_within(self, seconds: float) -> None: ...


class Inspector(Protocol):
    async def inspect(self, topology: Topology, candidate: Candidate, *, remembers: bool) -> Sequence[Problem]:
        """All the problems of a topology that is about to be published. The same candidate may come twice."""


class Differ:
    """With no `memory`, each discovery stands alone. With `keeps_unlisted`, a roster speaks only of its own nodes."""

    def __init__(
        self,
        rules: Rules,
        board: Board,
        memory: Memory | None = None,
        *,
        history: History | None = None,
        freezer: Freezer | None = None,
        rescans: Rescans | None = None,
        inspector: Inspector | None = None,
        keeps_unlisted: bool = False,
    ) -> None:
        self.outcomes: Fanout[Outcome] = Fanout()
        self._rules, self._board, self._remembers = rules, board, memory is not None
        self._rescans, self._inspector, self._keeps_unlisted = rescans, inspector, keeps_unlisted
        self._lock, self._freezer = anyio.Lock(), freezer or Freezer()
        self._publisher = Publisher(memory, history)
        self._knowledge, self._hold = self._publisher.restore()
        # The latest discovery that listed the nodes, and what the operator may accept after it, by ID.
        self._candidate: Candidate | None = None
        self._offers: dict[str, Offer] = {}
        self._outcome = Outcome(Run(0, SpanRef("")), None)
        if snapshot := self._publisher.snapshot:
            # A rollback is the operator's word, and needs no discovery to confirm it.
            if self._freezer.freeze and self._freezer.freeze.rollback == snapshot.revision:
                self._publisher.snapshot = replace(snapshot, confirmed=True)
            board.snapshot = self._publisher.snapshot
        board.hold, board.discovery.change = self._hold, self._hold.id if self._hold else None
        if self._hold:
            board.discovery.set("held", why_held(self._hold).message)

    async def run(self, inbox: ObjectReceiveStream[Candidate]) -> None:
        async with inbox:
            async for candidate in inbox:
                await self.judge(candidate)
                del candidate

    async def judge(self, candidate: Candidate) -> Outcome:
        async with self._lock:
            before = self._publisher.snapshot
            with stage_span("diff", candidate.run.span) as span:
                outcome = await attempt(partial(self._judge, candidate), what="diff")
                if isinstance(outcome, Failure):
                    outcome = Outcome(candidate.run, self._publisher.snapshot, outcome, self._hold)
                trace(span, before, outcome)
            self._board.discovery.runs += 1
            self._announce(before, outcome)
            return outcome

    async def accept(self, change: str) -> bool:
        """Publish the change with that ID. False if it is not one that is on offer."""
        async with self._lock:
            if not (offer := self._offers.get(change)) or not (candidate := self._candidate):
                return False
            if freeze := self._freezer.freeze:
                raise InputError(f"{freeze}; run topocast thaw first", status=409)
            before, cause = self._publisher.snapshot, f"change {change} was accepted"
            # The operator's client may hang up, and half of a publication would be worse than either end.
            with anyio.CancelScope(shield=True), stage_span("diff", candidate.run.span, {"topocast.accepted": change}):
                outcome = await self._conclude(offer.decision, candidate, cause, is_accepted=True)
            self._announce(before, outcome)
            return True

    async def resume(self) -> None:
        """After a freeze, publish what the latest discovery found, and have every sink look again."""
        async with self._lock:
            if not (candidate := self._candidate) or not self._outcome.candidate:
                self.outcomes.publish(replace(self._outcome, snapshot=self._publisher.snapshot))
                return
            before = self._publisher.snapshot
            with stage_span("diff", candidate.run.span) as span:
                outcome = await self._conclude(await self._decide(self._knowledge), candidate, "writing was thawed")
                trace(span, before, outcome)
            self._announce(before, outcome)

    async def roll_back(self, earlier: Snapshot) -> Snapshot:
        """Call this while frozen. What the feed knows stays as it is, so that a thaw publishes the truth again."""
        async with self._lock:
            before, cause = self._publisher.snapshot, f"rollback to revision {earlier.revision}"
            roster = self._knowledge.listing.roster if self._candidate else None
            span = Span("topocast.rollback", attributes={"topocast.reason": cause})

            def make() -> Snapshot:
                topology = rolled_back(earlier.topology, before.topology if before else Topology(), roster)
                return self._publisher.next(topology, cause=cause, trace_id=span.ref.trace_id, is_forced=True)

            snapshot = await compute(make, size=len(earlier.topology.nodes))
            await self._publisher.publish(snapshot, Assembled(snapshot.topology))
            await self._publisher.save(self._knowledge, self._hold)
            await self._freezer.exempt(snapshot.revision)
            self._outcome = replace(self._outcome, run=replace(self._outcome.run, span=span.ref), snapshot=snapshot)
            trace(span, before, replace(self._outcome, failure=None))
            span.end()
            report_snapshot(self._board, before, snapshot)
            self.outcomes.publish(self._outcome)
            return snapshot

    async def follow(self, snapshot: Snapshot) -> None:
        """Take over a snapshot that another differ has guarded, to judge later discoveries by."""
        async with self._lock:
            own = self._publisher.snapshot
            if not own or own.topology.nodes is not snapshot.topology.nodes or self._hold:
                follow = partial(self._publisher.follow, snapshot)
                self._knowledge = await compute(follow, size=len(snapshot.topology.nodes))
                self._offers, self._hold, self._board.hold = {}, None, None
                await self._publisher.save(self._knowledge, None)

    def _announce(self, before: Snapshot | None, outcome: Outcome) -> None:
        unseen = next((change for change in self._offers if not outcome.hold or change != outcome.hold.id), None)
        self._outcome = outcome
        report(self._board, self._knowledge, self._publisher.assembled.topology, before, outcome, unseen_change=unseen)
        self.outcomes.publish(outcome)

    async def _judge(self, candidate: Candidate) -> Outcome | Failure:
        if not isinstance(listing := candidate.listing, Listing):
            return listing
        if not self._remembers:
            self._knowledge, self._publisher = Knowledge(), Publisher(None, None)
        before, now = self._knowledge, time.time()
        sizes = (len(reading.inventory.members) for reading in candidate.readings.values() if reading.inventory)
        step = partial(absorb, before, listing, candidate.readings, now=now, max_loss=self._rules.max_loss)
        knowledge = await compute(step, size=len(before.identities) + sum(sizes))
        if not self._keeps_unlisted:
            self._knowledge = knowledge
        outcome = await self._conclude(await self._decide(knowledge, now), candidate, "; ".join(candidate.run.reasons))
        self._schedule_rescans(before, now)
        return outcome

    async def _decide(self, knowledge: Knowledge, now: float | None = None) -> Decision:
        step = partial(decide, knowledge, self._publisher.assembled, rules=self._rules, now=now or time.time())
        return await compute(step, size=len(knowledge.identities))

    async def _conclude(
        self, decision: Decision, candidate: Candidate, cause: str, *, is_accepted: bool = False
    ) -> Outcome:
        decision = await self._inspected(decision, candidate)
        publisher, knowledge, topology = self._publisher, decision.knowledge, decision.assembled.topology
        now, previous = time.time(), publisher.snapshot

        def weigh() -> tuple[Offer | None, Offer | None, Snapshot]:
            held = held_change(decision, rules=self._rules, now=now) if self._remembers else None
            unseen = unseen_change(decision, rules=self._rules, now=now) if self._remembers and not held else None
            return held, unseen, publisher.next(topology, cause=cause, trace_id=candidate.run.span.trace_id)

        held, unseen, snapshot = await compute(weigh, size=len(topology.nodes) if self._remembers else 0)
        since = self._hold.since if self._hold else now
        self._candidate, self._hold = candidate, replace(held.hold, since=since) if held else None
        self._offers = {offer.hold.id: offer for offer in (held, unseen) if offer}
        # While a revision waits for a thaw, the guard goes on comparing with what it let through before the freeze.
        is_waiting = bool(self._freezer.freeze) and (not previous or previous.revision != snapshot.revision)
        if not is_waiting:
            self._knowledge = with_unlisted(knowledge, self._knowledge) if self._keeps_unlisted else knowledge
        if not is_waiting and (knowledge.is_confirmed or is_accepted) and (previous or topology.nodes):
            await publisher.publish(replace(snapshot, confirmed=knowledge.is_confirmed), decision.assembled)
        elif not previous:
            publisher.assembled = decision.assembled
        await publisher.save(self._knowledge, self._hold)
        outcome = outcome_of(candidate, knowledge, publisher.snapshot, topology, self._hold)
        if is_waiting and not previous and topology.nodes:
            return replace(outcome, failure=Failure(f"nothing is published yet, and {self._freezer.freeze}", 409))
        return outcome

    async def _inspected(self, decision: Decision, candidate: Candidate) -> Decision:
        if not self._inspector:
            return decision
        found = decision.assembled.topology
        problems = await self._inspector.inspect(found, candidate, remembers=self._remembers)
        topology = replace(found, problems=problems)
        topology.reuse_places(found, ())
        return replace(decision, assembled=replace(decision.assembled, topology=topology))

    def _schedule_rescans(self, before: Knowledge, now: float) -> None:
        if not self._rescans:
            return
        for name, memory in self._knowledge.providers.items():
            if name in before.providers and memory.latest is before.providers[name].latest:
                continue
            facets = memory.facets.values()
            if any(known.suspect or (known.failure and known.failure.is_empty_answer) for known in facets):
                self._rescans.retry(name, urgent=True)
            elif not memory.failure and (self._hold or any(known.failure or known.facet.partial for known in facets)):
                self._rescans.retry(name, urgent=False)
        due = min(guarded.next_look(self._rules, now) for guarded in self._knowledge.guarded.values())
        if math.isfinite(due):
            self._rescans.rescan_within(due - now + _SETTLE_MARGIN)
