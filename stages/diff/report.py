"""Sums up each discovery, for requests, the status board and the log."""

from pipeline.errors import Failure
from pipeline.model.changes import Changes
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Candidate, Hold, Outcome, Snapshot
from pipeline.runtime.status import Board, Health, Revision
from pipeline.telemetry.logs import log
from pipeline.telemetry.tracing import Span
from stages.diff.knowledge import Knowledge, ProviderMemory

MAX_LOGGED = 20


def outcome_of(
    candidate: Candidate, knowledge: Knowledge, snapshot: Snapshot | None, seen: Topology, hold: Hold | None
) -> Outcome:
    """`seen` is the topology of this discovery, which `snapshot` holds unless it could not be published."""
    memories = knowledge.providers

    def attributed(name: str, message: str) -> str:
        return f"{name}: {message}" if len(memories) > 1 else message

    failures = [
        Failure(attributed(name, one.message), one.status, one.transient, one.retried)
        for name, memory in memories.items()
        if (one := memory.failure)
    ]
    degraded = "; ".join(attributed(name, gaps) for name, memory in memories.items() if (gaps := _gaps(memory)))
    failure = None
    if len(failures) == len(memories) or (failures and not (snapshot and snapshot.confirmed)):
        failure = Failure.joined(failures)
    elif hold:
        failure = why_held(hold)
    elif not snapshot:
        empty = (memory.latest.if_empty for memory in memories.values() if memory.latest)
        failure = next(filter(None, empty), Failure("there are no nodes to place"))
    readings = candidate.readings.values()
    # A cloud that can place none of the nodes has still answered a request for text.
    is_answer = not seen.nodes and seen.no_topology and seen.unplaced and not any(one.from_file for one in readings)
    return Outcome(candidate.run, snapshot, failure, hold, degraded, seen if is_answer else None, candidate)


def why_held(hold: Hold) -> Failure:
    message = f"change {hold.id} is held: {hold.cause}. If that is real, run: topocast accept {hold.id} --server URL"
    return Failure(message, status=409)


def _gaps(memory: ProviderMemory) -> str:
    """Why part of this provider's answer was carried forward."""
    if failure := memory.failure:
        return failure.message
    return "; ".join(
        f"{kind} failed: {known.failure.message}" if known.failure else f"{kind} partial: {known.facet.partial}"
        for kind, known in memory.facets.items()
        if known.failure or (known.facet.partial and known.confirmed and not known.suspect)
    )


def report(
    board: Board,
    knowledge: Knowledge,
    seen: Topology,
    before: Snapshot | None,
    outcome: Outcome,
    *,
    unseen_change: str | None,
) -> None:
    health, trace_id = board.discovery, outcome.run.span.trace_id
    last_error = health.error
    if outcome.failure:
        is_held = outcome.hold and outcome.failure == why_held(outcome.hold)
        health.set("held" if is_held else "failing", outcome.failure.message)
    else:
        health.set("degraded" if outcome.degraded else "ok", outcome.degraded or None)
    # A one-off command reports its own failure.
    if health.error and health.error != last_error and (health.state == "degraded" or log.is_serving):
        log.warning(f"discovery is {health.state}", error=health.error, trace_id=trace_id)
    _report_providers(board, knowledge, outcome)
    health.change = outcome.hold.id if outcome.hold else None
    board.hold, board.unseen_change = outcome.hold, unseen_change
    board.unpublished = Topology() if outcome.snapshot or seen.nodes else seen
    report_snapshot(board, before, outcome.snapshot)
    roster = knowledge.listing.roster if outcome.failure and knowledge.listing.scopes else None
    listed = len(board.topology.nodes) + len(board.topology.unplaced)
    board.nodes = len(roster.machines) - len(roster.unselected) if roster else listed


def report_snapshot(board: Board, before: Snapshot | None, snapshot: Snapshot | None) -> None:
    board.snapshot = snapshot
    # A feed with no memory tracks no changes, and publishes nothing.
    if snapshot and (before.revision < snapshot.revision if before else snapshot.changes):
        board.recent.append(
            Revision(snapshot.revision, snapshot.changes, snapshot.published, snapshot.trace_id, snapshot.cause)
        )
        _log_revision(snapshot, before.topology if before else Topology())
    board.touch()


def trace(span: Span, before: Snapshot | None, outcome: Outcome) -> None:
    snapshot = outcome.snapshot
    if outcome.failure:
        span.fail(outcome.failure)
    span.note("topocast.revision", snapshot.revision if snapshot else 0)
    changes = snapshot.changes if snapshot and (not before or before.revision != snapshot.revision) else Changes()
    for verb, nodes in (("added", changes.added), ("removed", changes.removed), ("moved", changes.moved)):
        span.note(f"topocast.{verb}", len(nodes))
        if nodes:
            span.note(f"topocast.{verb}.nodes", [*map(str, nodes[:MAX_LOGGED])])


def _report_providers(board: Board, knowledge: Knowledge, outcome: Outcome) -> None:
    if not outcome.candidate:
        # The nodes could not be listed, so no provider was asked.
        for health in board.discovery.providers.values():
            health.set("failing", board.discovery.error)
        return
    healths = board.discovery.providers = {
        name: board.discovery.providers.get(name) or Health() for name in knowledge.providers
    }
    for name, memory in knowledge.providers.items():
        suspects = [known.suspect.why for known in memory.facets.values() if known.suspect]
        if gaps := _gaps(memory):
            healths[name].set("failing" if memory.failure else "degraded", gaps)
        elif suspects:
            healths[name].set("held", f"its scan is suspect: {suspects[0]}")
        elif memory.latest:
            healths[name].set("ok")


def _log_revision(snapshot: Snapshot, old: Topology) -> None:
    topology, changes, trace_id = snapshot.topology, snapshot.changes, snapshot.trace_id
    log.info(
        "published",
        revision=snapshot.revision,
        cause=snapshot.cause,
        changes=str(changes),
        placed=len(topology.nodes),
        unplaced=len(topology.unplaced),
        removed=changes.removed[:MAX_LOGGED] or None,
        moved=[str(move) for move in changes.moved[:MAX_LOGGED]] or None,
        trace_id=trace_id,
    )
    newly_unplaced = sorted(topology.unplaced.keys() - old.unplaced.keys())
    for name in newly_unplaced[:MAX_LOGGED]:
        log.warning("a node is unplaced", node=name, reason=topology.unplaced[name].reason, trace_id=trace_id)
    if len(newly_unplaced) > MAX_LOGGED:
        log.warning(f"{len(newly_unplaced) - MAX_LOGGED} more nodes are unplaced; topocast show lists them all")
