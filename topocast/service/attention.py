"""Gathers all that needs a person. The list is empty only if every target holds the truth."""

import time
from collections.abc import Iterator
from shlex import quote
from typing import TYPE_CHECKING

from pipeline.model.topology import Topology
from pipeline.reading.duration import format_duration
from pipeline.runtime.status import Board, SinkHealth
from pipeline.text import counted, one_line, some
from topocast.reports.attention import SERVER, Attention

if TYPE_CHECKING:
    from topocast.service.service import Service

# A sink that is only busy writing needs nobody.
BEHIND_SECONDS = 10.0
MAX_FAULT_KINDS = 20


def gather(service: "Service") -> Iterator[Attention]:
    """The most urgent first. An entry with no time of its own has zero, and is dated when it is first seen."""
    board, config = service.board, quote(str(service.config.path.absolute()))
    plan, validate = f"topocast plan -c {config}", f"topocast validate -c {config}"
    if freeze := service.freezer.freeze:
        yield Attention("frozen", one_line(str(freeze)), freeze.since, f"topocast thaw {SERVER}")
    if error := service.config_health.error:
        message = f"the config on disk was refused, so the old one still runs and a restart would fail: {error}"
        yield Attention("config-refused", message, service.config_health.since or 0, validate)
    for warning in service.unknown_keys[:5]:
        yield Attention("config-unknown-key", f"the config has a key with no effect: {warning}", 0, validate)
    if error := service.store.error:
        effect = "a restart would lose changes" if service.store.is_loaded else "nothing is discovered or written"
        verb = "saved" if service.store.is_loaded else "read"
        yield Attention(
            "state-failing", f"the state cannot be {verb}, so {effect}: {error}", 0, f"topocast status {SERVER}"
        )
    if error := service.store.history.error:
        yield Attention("history-failing", f"revisions are not being kept: {error}", 0, f"topocast history {SERVER}")
    if error := service.status_error:
        yield Attention(
            "status-failing", f"Kubernetes does not show this status: {error}", 0, f"topocast status {SERVER}"
        )
    yield from _of_discovery(board, plan if service.config.settings.sinks else f"topocast show -c {config}")
    if service.config.settings.sinks and board.discovery.state == "pending":
        yield Attention("starting", "no discovery has ended since the server started", 0, f"topocast status {SERVER}")
    for name, health in board.sinks.items():
        yield from _of_sink(name, health, board, plan, is_frozen=bool(freeze))
    for name in service.sinks_without_target:
        message = f"{name}: the sink has nowhere to write; give it a topologyConfigPath, or remove it"
        yield Attention("sink-without-target", message, 0, validate)
    for target in service.feeds.targets.values() if service.feeds else ():
        yield from _of_hold(target.board)
        if failed := target.failure:
            message = f"a request could not write {target.name}, and must be sent again: {failed.error}"
            yield Attention("request-failed", message, failed.since or 0, f"topocast status {SERVER}")
    yield from _of_nodes(board)
    yield from _of_cabling(board.topology)


def _of_hold(board: Board) -> Iterator[Attention]:
    # Guarantee 12: what waits for a person is never green.
    if hold := board.hold:
        effect = f" Accepting it would publish: {hold.changes}." if hold.changes else ""
        message = f"change {hold.id} is held: {hold.cause}.{effect}"
        yield Attention("held", message, hold.since, f"topocast accept {hold.id} {SERVER}")


def _of_discovery(board: Board, retry: str) -> Iterator[Attention]:
    yield from _of_hold(board)
    discovery = board.discovery
    if discovery.state in ("failing", "degraded"):
        yield Attention(f"discovery-{discovery.state}", str(discovery.error), discovery.since or 0, retry)
    for provider, (began, usual) in board.discovering.items():
        if time.time() - began > max(5 * usual, 10.0 if usual else 60.0):
            usually = f"; it usually takes {format_duration(round(usual, 1) or 0.1)}" if usual else ""
            yield Attention("discovery-slow", f"{provider}: the provider has not answered yet{usually}", began, retry)
    for name, health in board.sources.items():
        if health.state == "failing":
            message = f"{name}: changes may go unnoticed until the next rescan: {health.error}"
            yield Attention("source-failing", message, health.since or 0, retry)


def _of_sink(name: str, health: SinkHealth, board: Board, plan: str, *, is_frozen: bool) -> Iterator[Attention]:
    now, since = time.time(), health.since or 0
    is_behind = health.behind_since is not None and now - health.behind_since > BEHIND_SECONDS
    if health.state == "failing":
        yield Attention("sink-failing", f"{name}: {health.error}", since, plan)
    elif health.dry_run or is_frozen:
        return
    elif health.state == "pending" and health.error and board.discovery.state != "pending":
        yield Attention("sink-pending", f"{name}: {health.error}", since, plan)
    elif board.snapshot and (is_behind or health.state == "pending") and board.discovery.state != "pending":
        message = f"{name}: the target does not hold the newest revision yet"
        yield Attention("sink-behind", message, health.behind_since or since, plan)
    if health.contested and now < health.contested.until:
        message = f"{name}: another writer keeps changing {health.contested.target}; stop one of the two"
        yield Attention("sink-contested", message, health.contested.since, plan)
    for message in health.attention:
        yield Attention("sink-needs-action", f"{name}: {message}", 0, plan)


def _of_nodes(board: Board) -> Iterator[Attention]:
    topology = board.topology
    down, with_gpus = (topology.roster.down, topology.roster.with_gpus) if topology.roster else ((), ())
    # While discovery is in trouble, that is the cause of every missing node, and it has its own entry.
    if board.hold or board.discovery.state in ("failing", "pending"):
        return
    if unseen := sorted(name for name in topology.unseen if name not in down):
        way_out = (
            f" If they have really left the fabric, accept change {board.unseen_change}." if board.unseen_change else ""
        )
        message = f"{counted(len(unseen), 'node')} up but unseen, and kept in the last known place: {some(unseen)}."
        since = min(topology.unseen[name] for name in unseen)
        yield Attention("nodes-unseen", message + way_out, since, f"topocast show --node {quote(unseen[0])} {SERVER}")
    excluded = {name for name, correction in topology.corrections.items() if correction.excluded}
    if unplaced := sorted(n for n in topology.unplaced if n in with_gpus and n not in down and n not in excluded):
        reason = topology.unplaced[unplaced[0]].reason
        message = f"{counted(len(unplaced), 'GPU node')} up but unplaced: {some(unplaced)}. {unplaced[0]}: {reason}"
        yield Attention("nodes-unplaced", one_line(message), 0, f"topocast show --node {quote(unplaced[0])} {SERVER}")


def _of_cabling(topology: Topology) -> Iterator[Attention]:
    faults: dict[str, list[tuple[float, str]]] = {}
    for problem in topology.problems:
        if problem.severity == "fault":
            faults.setdefault(problem.kind, []).append((problem.since or 0, problem.message))
    for kind, found in sorted(faults.items())[:MAX_FAULT_KINDS]:
        more = f" (and {len(found) - 1:,} more of this kind)" if len(found) > 1 else ""
        message = one_line(f"{kind}: {found[0][1]}{more}")
        yield Attention("cabling-fault", message, min(since for since, _ in found), f"topocast check {SERVER}")
