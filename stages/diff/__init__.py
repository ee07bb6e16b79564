"""Stage 5: decide what is published. This is the one stage that remembers."""

import time
from functools import partial

from anyio.abc import ObjectReceiveStream
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.model.changes import Changes, compare
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Acceptance, Candidate, Hold, Outcome, Run, Snapshot
from pipeline.runtime.state import Memory
from pipeline.runtime.status import Board
from pipeline.runtime.stored_snapshot import StoredSnapshot
from pipeline.supervision import attempt, compute
from pipeline.telemetry.stage import stage_span
from stages.diff.facets import merge_facets, nothing_found
from stages.diff.guard import hold_for, why_held
from stages.diff.report import report


class Differ:
    def __init__(self, *, max_loss: float, board: Board) -> None:
        self._max_loss, self._board = max_loss, board
        self._memory: Memory | None = None
        self._remembers = False
        self._snapshot: Snapshot | None = None
        self._held: tuple[Outcome, Topology] | None = None

    def remember_in(self, memory: Memory | None) -> None:
        """From now on, judge each discovery by the last good one. Until this is called, each stands alone."""
        if not self._remembers:
            self._memory, self._remembers = memory, True
            stored = memory.recall(StoredSnapshot) if memory else None
            self._snapshot = self._board.snapshot = stored.restore() if stored else None

    async def run(self, inbox: ObjectReceiveStream[Candidate | Acceptance], outcomes: Fanout[Outcome]) -> None:
        async with inbox:
            async for message in inbox:
                before = self._snapshot
                outcome = await (self._accept(message) if isinstance(message, Acceptance) else self._judge(message))
                if outcome:
                    report(self._board, message, before, outcome)
                    outcomes.publish(outcome)
                del message, before, outcome

    async def _judge(self, candidate: Candidate) -> Outcome:
        self._held = None
        with stage_span("diff", candidate.run.span) as span:
            outcome = await attempt(partial(self._decide, candidate), what="diff")
            if isinstance(outcome, Failure):
                outcome = Outcome(candidate.run, self._snapshot, outcome, outcome)
            if outcome.failure:
                span.fail(outcome.failure)
            span.note("topocast.revision", outcome.snapshot.revision if outcome.snapshot else 0)
        return outcome

    async def _decide(self, candidate: Candidate) -> Outcome:
        run, seen, previous = candidate.run, candidate.topology, self._snapshot
        if isinstance(seen, Failure):
            return Outcome(run, previous, seen, seen)
        if not seen.nodes:
            failure = nothing_found(candidate, seen)
            # A cloud that can place none of the nodes has still answered a request for text.
            answered = seen.no_topology and seen.unplaced and not candidate.from_file
            return Outcome(run, previous, seen if answered else failure, failure)
        old = previous.topology if previous else Topology()

        def weigh() -> tuple[Topology, str, Changes, Hold | None]:
            topology, degraded = merge_facets(old, seen, candidate)
            changes = compare(old, topology) if self._remembers else Changes()
            return topology, degraded, changes, hold_for(previous, topology, changes, candidate, self._max_loss)

        topology, degraded, changes, hold = await compute(weigh, size=len(old.nodes) + len(seen.nodes))
        if hold:
            self._held = Outcome(run, previous, seen, why_held(hold, old), hold, degraded), topology
            return self._held[0]
        return Outcome(run, await self._publish(run, topology, changes), seen, degraded=degraded)

    async def _accept(self, acceptance: Acceptance) -> Outcome | None:
        held, topology = self._held or (None, Topology())
        if held is None or held.hold is None or held.hold.id != acceptance.change:
            return None
        self._held = None
        with stage_span("diff", held.run.span, {"topocast.accepted": acceptance.change}):
            snapshot = await self._publish(held.run, topology, held.hold.changes)
        return replace(held, snapshot=snapshot, failure=None, hold=None)

    async def _publish(self, run: Run, topology: Topology, changes: Changes) -> Snapshot:
        previous, size = self._snapshot, len(topology.nodes)
        if previous and not changes and await compute(partial(_same_output, previous.topology, topology), size=size):
            # The evidence is fresher, and the nodes are kept so that sinks can tell at a glance that they are the same.
            snapshot = replace(previous, topology=replace(topology, nodes=previous.topology.nodes))
        else:
            revision = previous.revision + 1 if previous else 1
            snapshot = Snapshot(revision, topology, changes, time.time(), run.span.trace_id)
        if self._remembers:
            self._snapshot = snapshot
        unchanged = previous and previous.revision == snapshot.revision and previous.topology.groups == topology.groups
        if self._memory and not unchanged:
            # Saved before any sink sees it, so that a name which was published is never forgotten.
            await self._memory.remember(await compute(partial(StoredSnapshot.of, snapshot), size=size))
        return snapshot


def _same_output(old: Topology, new: Topology) -> bool:
    def shown(topology: Topology) -> tuple[object, ...]:
        unplaced = {name: node.instance for name, node in topology.unplaced.items()}
        return topology.nodes, unplaced, topology.switch_names, topology.no_topology, topology.requested

    return shown(old) == shown(new)
