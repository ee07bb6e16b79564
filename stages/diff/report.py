"""Sums up each discovery, for requests, the status board and the log."""

from pipeline.errors import Failure
from pipeline.model.changes import Changes
from pipeline.model.revision import Hold, Snapshot
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Outcome, Reading, Scan
from pipeline.runtime.status import STARTING, Board, Health
from pipeline.state.document import Freeze
from pipeline.telemetry.logs import log
from pipeline.telemetry.tracing import Span
from stages.diff.ledger import Ledger

MAX_LOGGED = 20


def outcome_of(scan: Scan[Reading], ledger: Ledger, snapshot: Snapshot | None, freeze: Freeze | None) -> Outcome:
    seen, providers = ledger.topology, len(ledger.listing.scopes)

    def attributed(name: str, message: str) -> str:
        return f"{name}: {message}" if providers > 1 else message

    failures = [
        Failure(attributed(name, one.message), one.status, one.transient, one.retried)
        for name, reading in ledger.latest.items()
        if (one := reading.failure)
    ]
    has_failed = len(failures) == providers or bool(failures and not (snapshot and snapshot.confirmed))
    held = None if has_failed else _why_waiting(ledger, snapshot, freeze)
    failure = Failure.joined(failures) if has_failed else held or (None if snapshot else _why_empty(ledger))
    degraded = "; ".join(attributed(name, gaps) for name in ledger.latest if (gaps := _gaps(name, ledger)))
    # A cloud that can place none of the nodes has still answered a request for text.
    from_cloud = seen.no_topology and not any(one.from_file for one in scan.answers.values())
    all_unplaced = seen if from_cloud and seen.unplaced and not seen.nodes else None
    return Outcome(scan.run, snapshot, failure, ledger.hold, held is not None, degraded, all_unplaced, scan)


def _why_waiting(ledger: Ledger, snapshot: Snapshot | None, freeze: Freeze | None) -> Failure | None:
    if ledger.hold:
        return _why_held(ledger.hold, freeze)
    if freeze and ledger.can_be_first and not snapshot:
        return Failure("nothing is published yet, and writing is frozen; run topocast thaw", 409)
    return None


def _why_empty(ledger: Ledger) -> Failure:
    return next(filter(None, (one.if_empty for one in ledger.latest.values())), Failure("there are no nodes to place"))


def _why_held(hold: Hold, freeze: Freeze | None) -> Failure:
    advice = (
        "Writing is frozen, so it waits" if freeze else f"If that is real, run: topocast accept {hold.id} --server URL"
    )
    return Failure(f"change {hold.id} is held: {hold.cause}. {advice}", status=409)


def _gaps(provider: str, ledger: Ledger) -> str:
    """Why part of this provider's answer was carried forward."""
    reading, shares = ledger.latest[provider], dict(ledger.shares_of(provider))
    if failure := reading.failure:
        return failure.message
    gaps: dict[str, str] = {}
    for kind, seen in reading.facets.items():
        if seen.failure:
            gaps[kind] = f"{kind} failed: {seen.failure.message}"
        elif seen.partial and not shares[kind].suspect:
            gaps.setdefault(seen.partial, f"{kind} partial: {seen.partial}")
    return "; ".join(gaps.values())


def report(board: Board, ledger: Ledger, outcome: Outcome) -> None:
    health, seen, last_error = board.discovery, ledger.topology, board.discovery.error
    if outcome.failure:
        health.set("held" if outcome.is_held else "failing", outcome.failure.message)
    else:
        health.set("degraded" if outcome.degraded else "ok", outcome.degraded or None)
    # A one-off command reports its own failure.
    if health.error and health.error != last_error and (health.state == "degraded" or log.is_serving):
        log.warning(f"discovery is {health.state}", error=health.error, trace_id=outcome.run.span.trace_id)
    _report_providers(board, ledger, outcome)
    board.conditions.clear(STARTING.kind)
    board.unpublished = Topology() if outcome.snapshot or seen.nodes else seen
    report_snapshot(board, outcome.snapshot)
    roster = ledger.listing.roster if outcome.failure and ledger.latest else None
    listed = len(board.topology.nodes) + len(board.topology.unplaced)
    board.nodes = len(roster.machines) - len(roster.unselected) if roster else listed


def report_hold(board: Board, hold: Hold | None, freeze: Freeze | None) -> None:
    board.hold, board.discovery.change = hold, hold.id if hold else None
    if (
        hold
        and board.discovery.state != "failing"
        and (why := _why_held(hold, freeze).message) != board.discovery.error
    ):
        board.discovery.set("held", why)


def report_snapshot(board: Board, snapshot: Snapshot | None) -> None:
    before, board.snapshot = board.snapshot, snapshot
    # A feed with no memory gives no cause, since it publishes nothing.
    if snapshot and snapshot.cause and (not before or before.revision < snapshot.revision):
        board.recent.append(snapshot.without_topology())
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


def _report_providers(board: Board, ledger: Ledger, outcome: Outcome) -> None:
    if not outcome.scan:
        # The nodes could not be listed, so no provider was asked.
        for health in board.discovery.providers.values():
            health.set("failing", board.discovery.error)
        return
    healths = board.discovery.providers = {
        scope.provider: board.discovery.providers.get(scope.provider) or Health() for scope in ledger.listing.scopes
    }
    for name, health in healths.items():
        doubts = [share.doubt for _, share in ledger.shares_of(name) if share.suspect]
        if name in ledger.latest and (gaps := _gaps(name, ledger)):
            health.set("failing" if ledger.latest[name].failure else "degraded", gaps)
        elif doubts:
            health.set("held", f"its scan is suspect: {doubts[0]}")
        elif name in ledger.latest:
            health.set("ok")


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
    # Where the scheduler tells which nodes have GPUs, nobody expects the others on the fabric.
    with_gpus = topology.roster.with_gpus if topology.roster else ()
    newly_unplaced = sorted(
        name for name in topology.unplaced.keys() - old.unplaced.keys() if name in with_gpus or not with_gpus
    )
    for name in newly_unplaced[:MAX_LOGGED]:
        log.warning("a node is unplaced", node=name, reason=topology.unplaced[name].reason, trace_id=trace_id)
    if len(newly_unplaced) > MAX_LOGGED:
        log.warning(f"{len(newly_unplaced) - MAX_LOGGED} more nodes are unplaced; topocast show lists them all")
