"""Tells the operator about each outcome, on the status board and in the log."""

from pipeline.errors import Failure
from pipeline.model.topology import Topology, Unplaced
from pipeline.runtime.messages import Acceptance, Candidate, Outcome, Snapshot
from pipeline.runtime.status import Board, Revision
from pipeline.telemetry.logs import log

MAX_LOGGED = 20


def report(board: Board, cause: Candidate | Acceptance, before: Snapshot | None, outcome: Outcome) -> None:
    health, trace_id = board.discovery, outcome.run.span.trace_id
    last_error = health.error
    if outcome.failure:
        health.set("held" if outcome.hold else "failing", outcome.failure.message)
    else:
        health.set("degraded" if outcome.degraded else "ok", outcome.degraded or None)
    # A one-off command reports its own failure.
    if health.error and health.error != last_error and (health.state == "degraded" or log.is_serving):
        log.warning(f"discovery is {health.state}", error=health.error, trace_id=trace_id)
    health.change = outcome.hold.id if outcome.hold else None
    board.hold, board.snapshot = outcome.hold, outcome.snapshot
    if isinstance(cause, Candidate):
        health.runs += 1
        board.unpublished = Topology() if outcome.snapshot else _unpublished(cause)
    counted = cause.listed if isinstance(cause, Candidate) and outcome.failure else None
    members, others = (counted.members, counted.skipped) if counted else (board.topology.nodes, board.topology.unplaced)
    board.nodes = len(members) + len(others)
    # A feed with no memory tracks no changes, and publishes nothing.
    if (snapshot := outcome.snapshot) and (before.revision != snapshot.revision if before else snapshot.changes):
        board.recent.append(Revision(snapshot.revision, snapshot.changes, snapshot.published, snapshot.trace_id))
        _log_revision(snapshot, before.topology if before else Topology())
    board.touch()


def _unpublished(candidate: Candidate) -> Topology:
    if not isinstance(candidate.topology, Failure):
        return candidate.topology
    if not (listed := candidate.listed):
        return Topology()
    return Topology(unplaced={**dict.fromkeys(listed.members, Unplaced(candidate.topology.message)), **listed.skipped})


def _log_revision(snapshot: Snapshot, old: Topology) -> None:
    topology, changes, trace_id = snapshot.topology, snapshot.changes, snapshot.trace_id
    log.info(
        "published",
        revision=snapshot.revision,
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
