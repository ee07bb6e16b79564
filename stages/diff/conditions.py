"""What needs a person after a discovery: a hold, a failure, nodes without a place, or bad cables."""

from collections.abc import Iterator
from shlex import quote

from pipeline.conditions import PLAN, THAW, Command, Condition
from pipeline.model.counters import UNREAD
from pipeline.model.problems import Problem
from pipeline.model.revision import Hold
from pipeline.model.topology import Topology
from pipeline.runtime.status import Board
from pipeline.state.document import Freeze
from pipeline.text import counted, one_line, some

MAX_FAULT_KINDS = 20


def conditions_of(board: Board, unseen_loss: Hold | None, freeze: Freeze | None) -> Iterator[Condition]:
    """Nothing can be accepted during a freeze, so nothing is offered."""
    discovery = board.discovery
    if hold := board.hold:
        effect = f" Accepting it would publish: {hold.changes}." if hold.changes else ""
        message = f"change {hold.id} is held: {hold.cause}.{effect}"
        yield Condition("held", hold.id, message, THAW if freeze else Command(f"accept {hold.id}"), hold.since)
    if discovery.state == "failing":
        yield Condition("discovery-failing", "", str(discovery.error), PLAN)
    elif discovery.state == "degraded":
        yield Condition("discovery-degraded", "", str(discovery.error), PLAN)
    # While discovery is in trouble, that is the cause of every missing node.
    if not hold and discovery.state not in ("failing", "pending"):
        yield from _of_nodes(board.topology, None if freeze else unseen_loss)
    yield from _of_cabling(board.topology)


def _of_nodes(topology: Topology, unseen_loss: Hold | None) -> Iterator[Condition]:
    down = topology.roster.down if topology.roster else frozenset()
    if unseen := sorted(topology.unseen.keys() - down):
        way_out = f" If they have really left the fabric, accept change {unseen_loss.id}." if unseen_loss else ""
        message = f"{counted(len(unseen), 'node')} up but unseen, and kept in the last known place: {some(unseen)}."
        since = min(topology.unseen[name] for name in unseen)
        yield Condition("nodes-unseen", "", message + way_out, _show(unseen[0]), since)
    if unplaced := sorted(filter(topology.needs_place, topology.unplaced)):
        reason = topology.unplaced[unplaced[0]].reason
        message = f"{counted(len(unplaced), 'GPU node')} up but unplaced: {some(unplaced)}. {unplaced[0]}: {reason}"
        yield Condition("nodes-unplaced", "", one_line(message), _show(unplaced[0]))


def _show(node: str) -> Command:
    return Command(f"show --node {quote(node)}")


def _of_cabling(topology: Topology) -> Iterator[Condition]:
    faults: dict[str, list[Problem]] = {}
    for problem in topology.problems:
        if problem.severity == "fault":
            faults.setdefault(problem.kind, []).append(problem)
        elif problem.kind == UNREAD:
            yield Condition("discovery-degraded", UNREAD, problem.message, Command("check"))
    for kind, found in sorted(faults.items())[:MAX_FAULT_KINDS]:
        more = f" (and {len(found) - 1:,} more of this kind)" if len(found) > 1 else ""
        message, since = one_line(f"{kind}: {found[0].message}{more}"), min(one.since or 0 for one in found)
        yield Condition("cabling-fault", kind, message, Command("check"), since)
