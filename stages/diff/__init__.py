"""Stage 5: decide what is published. This is the one stage that remembers."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

import anyio
from anyio.abc import ObjectReceiveStream
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.changes import Changes, compare
from pipeline.model.facet import DOMAINS, FABRIC, Facet, FacetName
from pipeline.model.problems import Problem
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Candidate, Hold, Listing, Outcome, Run, Snapshot
from pipeline.runtime.state import Memory
from pipeline.runtime.status import Board
from pipeline.runtime.stored_snapshot import SnapshotEncoder, StoredSnapshot
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from stages.diff.assemble import Assembled
from stages.diff.decide import Decision, Offer, decide, held_change, unseen_change
from stages.diff.guard import Rules
from stages.diff.knowledge import Knowledge, absorb, with_unlisted
from stages.diff.report import outcome_of, report, why_held
from stages.diff.stored import StoredKnowledge, restore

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
        rescans: Rescans | None = None,
        inspector: Inspector | None = None,
        keeps_unlisted: bool = False,
    ) -> None:
        self.outcomes: Fanout[Outcome] = Fanout()
        self._rules, self._board, self._memory = rules, board, memory
        self._rescans, self._inspector, self._keeps_unlisted = rescans, inspector, keeps_unlisted
        self._lock, self._encoder = anyio.Lock(), SnapshotEncoder()
        self._knowledge, self._assembled = Knowledge(), Assembled()
        self._snapshot: Snapshot | None = None
        self._hold: Hold | None = None
        # The latest discovery, and what the operator may accept after it, by ID.
        self._candidate: Candidate | None = None
        self._offers: dict[str, Offer] = {}
        if memory and (stored := memory.recall(StoredSnapshot)):
            self._start_from(stored.restore(), memory.part("knowledge").recall(StoredKnowledge))
            board.snapshot = self._snapshot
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
            before = self._snapshot
            with stage_span("diff", candidate.run.span) as span:
                outcome = await attempt(partial(self._judge, candidate), what="diff")
                if isinstance(outcome, Failure):
                    outcome = Outcome(candidate.run, self._snapshot, outcome, self._hold)
                if outcome.failure:
                    span.fail(outcome.failure)
                span.note("topocast.revision", outcome.snapshot.revision if outcome.snapshot else 0)
            self._board.discovery.runs += 1
            self._announce(before, outcome)
            return outcome

    async def accept(self, change: str) -> bool:
        """Publish the change with that ID. False if it is not one that is on offer."""
        async with self._lock:
            if not (offer := self._offers.get(change)) or not (candidate := self._candidate):
                return False
            before = self._snapshot
            # The operator's client may hang up, and half of a publication would be worse than either end.
            with anyio.CancelScope(shield=True), stage_span("diff", candidate.run.span, {"topocast.accepted": change}):
                outcome = await self._conclude(offer.decision, candidate, is_accepted=True)
            self._announce(before, outcome)
            return True

    async def follow(self, snapshot: Snapshot) -> None:
        """Take over a snapshot that another differ has guarded, to judge later discoveries by."""
        async with self._lock:
            if not self._snapshot or self._snapshot.topology.nodes is not snapshot.topology.nodes:
                await compute(partial(self._start_from, snapshot, None), size=len(snapshot.topology.nodes))
                self._offers, self._board.hold = {}, None
                await self._save(is_new=True)

    def _start_from(self, snapshot: Snapshot, stored: StoredKnowledge | None) -> None:
        self._snapshot, self._assembled = snapshot, Assembled(snapshot.topology)
        self._knowledge, self._hold = restore(stored, snapshot.revision, snapshot.topology)

    def _announce(self, before: Snapshot | None, outcome: Outcome) -> None:
        unseen = next((change for change in self._offers if not outcome.hold or change != outcome.hold.id), None)
        report(self._board, self._knowledge, self._assembled.topology, before, outcome, unseen_change=unseen)
        self.outcomes.publish(outcome)

    async def _judge(self, candidate: Candidate) -> Outcome | Failure:
        if not isinstance(listing := candidate.listing, Listing):
            return listing
        if not self._memory:
            self._knowledge, self._assembled, self._snapshot = Knowledge(), Assembled(), None
        before, now = self._knowledge, time.time()

        def weigh() -> Decision:
            knowledge = absorb(before, listing, candidate.readings, now=now, max_loss=self._rules.max_loss)
            return decide(knowledge, self._assembled, rules=self._rules, now=now)

        sizes = (len(reading.inventory.members) for reading in candidate.readings.values() if reading.inventory)
        decision = await compute(weigh, size=len(self._assembled.topology.nodes) + sum(sizes))
        outcome = await self._conclude(decision, candidate)
        self._schedule_rescans(before, now)
        return outcome

    async def _conclude(self, decision: Decision, candidate: Candidate, *, is_accepted: bool = False) -> Outcome:
        decision = await self._inspected(decision, candidate)
        now, previous, topology = time.time(), self._snapshot, decision.assembled.topology
        knowledge = decision.knowledge

        def weigh() -> tuple[Offer | None, Offer | None, Snapshot]:
            if not self._memory:
                return None, None, _next_snapshot(None, topology, candidate.run, Changes())
            held = held_change(decision, rules=self._rules, now=now)
            changes = compare(previous.topology if previous else Topology(), topology)
            snapshot = _next_snapshot(previous, topology, candidate.run, changes)
            return held, None if held else unseen_change(decision, rules=self._rules, now=now), snapshot

        held, unseen, snapshot = await compute(weigh, size=len(topology.nodes) if self._memory else 0)
        self._knowledge = with_unlisted(knowledge, self._knowledge) if self._keeps_unlisted else knowledge
        self._candidate, self._hold = candidate, held.hold if held else None
        self._offers = {offer.hold.id: offer for offer in (held, unseen) if offer}
        is_published = (knowledge.is_confirmed or is_accepted) and bool(previous or topology.nodes)
        if is_published:
            self._snapshot = replace(snapshot, confirmed=knowledge.is_confirmed)
        if is_published or not previous:
            self._assembled = decision.assembled
        await self._save(is_new=is_published and _differs_when_stored(previous, snapshot))
        return outcome_of(candidate, knowledge, self._snapshot, topology, self._hold)

    async def _inspected(self, decision: Decision, candidate: Candidate) -> Decision:
        if not self._inspector:
            return decision
        found = decision.assembled.topology
        problems = await self._inspector.inspect(found, candidate, remembers=self._memory is not None)
        topology = replace(found, problems=problems)
        topology.reuse_places(found, ())
        return replace(decision, assembled=replace(decision.assembled, topology=topology))

    async def _save(self, *, is_new: bool) -> None:
        """Saved before any sink sees it, so that a name which was published is never forgotten."""
        if not (memory := self._memory) or not (snapshot := self._snapshot):
            return

        def encode() -> None:
            stored = StoredKnowledge.of(
                self._knowledge, self._hold, snapshot.revision, self._published_facets(snapshot)
            )
            sections.append((memory.part("knowledge"), stored))
            if is_new:
                sections.append((memory, self._encoder.encode(snapshot)))

        sections: list[tuple[Memory, object]] = []
        await compute(encode, size=len(snapshot.topology.nodes))
        await memory.remember_together(sections)

    def _published_facets(self, snapshot: Snapshot) -> Mapping[FacetName, Facet]:
        topology, columns = snapshot.topology, self._assembled.columns
        if not columns or self._assembled.topology is not topology:
            return topology.facets()
        fabric = Facet(columns.paths, switch_names=topology.switch_names, groups=topology.groups)
        return {FABRIC: fabric, DOMAINS: Facet(columns.domains)}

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


def _next_snapshot(previous: Snapshot | None, topology: Topology, run: Run, changes: Changes) -> Snapshot:
    if previous and not changes and _shown(previous.topology) == _shown(topology):
        # Only the evidence is fresher.
        return replace(previous, topology=topology)
    return Snapshot(previous.revision + 1 if previous else 1, topology, changes, time.time(), run.span.trace_id)


def _shown(topology: Topology) -> tuple[object, ...]:
    unplaced = {name: node.instance for name, node in topology.unplaced.items()}
    return topology.nodes, unplaced, topology.switch_names, topology.no_topology, topology.requested


def _differs_when_stored(old: Snapshot | None, new: Snapshot | None) -> bool:
    return not old or not new or old.revision != new.revision or old.topology.groups != new.topology.groups
