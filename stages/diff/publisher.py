"""Numbers a feed's topologies, and saves each with its history before any sink sees it."""

import time
from collections.abc import Mapping

from msgspec.structs import replace

from pipeline.model.changes import Changes, compare
from pipeline.model.facet import DOMAINS, FABRIC, Facet, FacetName
from pipeline.model.topology import Topology
from pipeline.runtime.history import History, Record
from pipeline.runtime.messages import Hold, Snapshot
from pipeline.runtime.state import Memory
from pipeline.runtime.stored_snapshot import SnapshotEncoder, StoredSnapshot
from pipeline.supervision import compute
from stages.diff.assemble import Assembled
from stages.diff.knowledge import Knowledge
from stages.diff.machines import other_machines
from stages.diff.stored import StoredKnowledge, restore


class Publisher:
    def __init__(self, memory: Memory | None, history: History | None) -> None:
        self._memory, self._history, self._encoder = memory, history, SnapshotEncoder()
        self.snapshot: Snapshot | None = None
        self.assembled = Assembled()
        # The snapshot that the store has.
        self._stored: Snapshot | None = None

    def restore(self) -> tuple[Knowledge, Hold | None]:
        if not self._memory or not (stored := self._memory.recall(StoredSnapshot)):
            return Knowledge(), None
        snapshot = stored.restore()
        knowledge, hold = restore(self._memory.part("knowledge").recall(StoredKnowledge), snapshot)
        snapshot = self._stored = replace(
            snapshot, topology=replace(snapshot.topology, roster=knowledge.listing.roster)
        )
        self.snapshot, self.assembled = snapshot, Assembled(snapshot.topology)
        return knowledge, hold

    def next(self, topology: Topology, *, cause: str, trace_id: str, is_forced: bool = False) -> Snapshot:
        """Pure. It has the present revision if only the evidence is fresher."""
        previous = self.snapshot
        if not self._memory:
            return Snapshot(1, topology, Changes(), time.time(), trace_id)
        if previous and not is_forced and _is_same(previous.topology, topology):
            return replace(previous, topology=topology)
        revision = max(previous.revision if previous else 0, self._history.newest if self._history else 0) + 1
        changes = compare(previous.topology if previous else Topology(), topology)
        return Snapshot(revision, topology, changes, time.time(), trace_id, cause)

    async def publish(self, snapshot: Snapshot, assembled: Assembled) -> None:
        previous = self.snapshot
        if self._history and (not previous or previous.revision != snapshot.revision):
            # Written first: a history that is one ahead of the state loses nothing, and one with a gap would.
            await self._history.add(await compute(lambda: Record.of(previous, snapshot), size=_size(snapshot)))
        self.snapshot, self.assembled = snapshot, assembled

    async def save(self, knowledge: Knowledge, hold: Hold | None) -> None:
        """Called before any sink sees the snapshot, so that a name which was published is never forgotten."""
        if not (memory := self._memory) or not (snapshot := self.snapshot):
            return
        stored = self._stored
        is_new = not stored or (stored.revision, stored.topology.groups) != (
            snapshot.revision,
            snapshot.topology.groups,
        )

        def encode() -> list[tuple[Memory, object]]:
            known = StoredKnowledge.of(knowledge, hold, snapshot.revision, self._facets(snapshot.topology))
            return [(memory.part("knowledge"), known), *([(memory, self._encoder.encode(snapshot))] if is_new else [])]

        await memory.remember_together(await compute(encode, size=_size(snapshot)))
        self._stored = snapshot

    def follow(self, snapshot: Snapshot) -> Knowledge:
        """Take over another publisher's snapshot."""
        self.snapshot, self.assembled, self._stored = snapshot, Assembled(snapshot.topology), None
        return restore(None, snapshot)[0]

    def _facets(self, topology: Topology) -> Mapping[FacetName, Facet]:
        if not (columns := self.assembled.columns):
            return topology.facets()
        fabric = Facet(columns.paths, switch_names=topology.switch_names, groups=topology.groups)
        return {FABRIC: fabric, DOMAINS: Facet(columns.domains)}


def _size(snapshot: Snapshot) -> int:
    return len(snapshot.topology.nodes)


def _is_same(old: Topology, new: Topology) -> bool:
    def shown(topology: Topology) -> tuple[object, ...]:
        unplaced = {name: node.instance for name, node in topology.unplaced.items()}
        return topology.nodes, unplaced, topology.switch_names, topology.no_topology, topology.requested

    # A rollback must be able to tell that a Node was replaced, even if it has the place of the old one.
    return shown(old) == shown(new) and not any(name in new.nodes for name in other_machines(old.roster, new.roster))
