"""Decides which Events are due, by comparing the server's state with what has been told."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile

import anyio

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.conditions import PASSING_KINDS
from pipeline.mappings import Lru, missing, without
from pipeline.model.changes import place_of
from pipeline.model.revision import Revision
from pipeline.model.topology import Topology
from pipeline.runtime.status import Board
from pipeline.text import counted, some
from topocast.reports.attention import Attention
from topocast.service.kubernetes_events import REPEAT_SECONDS, Budget, Event, Subject

MAX_NODES_AT_ONCE = 25
# What ends by itself, such as a start, is worth a warning only once it has lasted this long.
PASSING_SECONDS = 300.0


class News:
    """The revisions and unplaced nodes that the board holds at the start have been told already."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._revision, self._unplaced = board.revision, board.topology.unplaced
        self._told_at: dict[tuple[str, str, str], float] = {}
        # What this leader has told under this config, by hash. To tell it again is to say that it lasts or is back.
        self._ever_told = Lru[int, None](1000)
        self._has_warned = False
        # One for each reason, so that a flood of cabling faults never hides a hold.
        self._budgets: dict[str, Budget] = defaultdict(lambda: Budget(10, 60))
        self._node_budget = Budget(2 * MAX_NODES_AT_ONCE, 10)

    def of_attention(self, subject: Subject, attention: Sequence[Attention]) -> list[Event]:
        """An entry that is over the budget is told later, if it lasts."""
        now, events = anyio.current_time(), []
        entries = {(entry.kind, entry.message, entry.command): entry for entry in attention if not _is_passing(entry)}
        if self._has_warned and not attention and self._budgets["Healthy"].take():
            self._has_warned = False
            events.append(Event(subject, "Healthy", "Nothing needs attention any more."))
        self._told_at = {key: at for key, at in self._told_at.items() if key in entries and now - at < REPEAT_SECONDS}
        for key, entry in entries.items():
            reason = entry.kind.title().replace("-", "")
            if key not in self._told_at and self._budgets[reason].take():
                self._told_at[key], self._has_warned = now, True
                is_first, self._ever_told[hash(key)] = hash(key) not in self._ever_told, None
                events.append(Event(subject, reason, entry.message, True, entry.command, may_be_told=is_first))
        return events

    def of_nodes(self, subject: Subject, nodes: Mapping[str, KubeNode]) -> list[Event]:
        """An Event for the first few Nodes that changed, and summaries that count them all."""
        board, topology = self._board, self._board.topology
        revisions = [revision for revision in board.recent if revision.revision > self._revision]
        # A node whose provider has yet to answer may still get a place.
        unplaced = missing(topology.unplaced, self._unplaced)
        awaited = set(filter(topology.unknown_facets, unplaced))
        unplaced = sorted(set(unplaced) - awaited, key=lambda name: (not topology.needs_place(name), name))
        self._revision, self._unplaced = board.revision, without(topology.unplaced, awaited)
        if board.snapshot and not board.snapshot.confirmed:
            return []
        summaries = [Event(subject, "Published", _summary(revision)) for revision in revisions]
        # The attention list has the others, and an Event of its own.
        if idle := [name for name in unplaced if not topology.needs_place(name)]:
            message = f"{counted(len(idle), 'node')} cannot be placed: {some(idle)}."
            summaries.append(Event(subject, "NodesWithoutPlace", message))
        each = islice(chain(_moves(revisions, nodes), _unplaced(unplaced, topology, nodes)), MAX_NODES_AT_ONCE)
        return [
            *(event for event in summaries if self._budgets[event.reason].take()),
            *takewhile(lambda _: self._node_budget.take(), each),
        ]


def _is_passing(entry: Attention) -> bool:
    return entry.kind in PASSING_KINDS and time.time() - entry.since < PASSING_SECONDS


def _summary(revision: Revision) -> str:
    changes, names = revision.changes, revision.changes.nodes()
    return f"Revision {revision.revision}: {changes}" + (f" ({some(names)})." if names else ".")


def _moves(revisions: Sequence[Revision], nodes: Mapping[str, KubeNode]) -> Iterator[Event]:
    for revision in revisions:
        for move in revision.changes.moved:
            if node := nodes.get(move.node):
                message = f"Moved from {place_of(move.before)} to {place_of(move.after)}."
                yield Event(Subject("Node", node.name, node.uid), "TopologyChanged", message)


def _unplaced(names: Sequence[str], topology: Topology, nodes: Mapping[str, KubeNode]) -> Iterator[Event]:
    for name in names:
        if node := nodes.get(name):
            message = f"Has no place in the topology: {topology.unplaced[name].reason}"
            yield Event(Subject("Node", name, node.uid), "Unplaced", message, topology.needs_place(name))
