"""Numbers a feed's topologies, and saves each with its ledger and its history before any sink sees it."""

import time
from functools import partial

from msgspec.structs import replace

from pipeline.mappings import differing
from pipeline.model.changes import Changes, compare
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Listing
from pipeline.state.document import CONFIG_FEED, StoredFeed
from pipeline.state.freeze import Freezer
from pipeline.state.record import Record
from pipeline.state.store import StateStore
from pipeline.supervision import compute
from stages.diff.ledger import Ledger
from stages.diff.machines import other_machines
from stages.diff.rollback import rolled_back, with_evidence
from stages.diff.stored import restored, stored


class Journal:
    """`key` names the feed in the state. Only the config's has a history."""

    def __init__(self, store: StateStore, key: str, freezer: Freezer | None = None) -> None:
        self.freezer = freezer or Freezer()
        self._store, self._key = store, key
        self._history = store.history if key == CONFIG_FEED and not store.read_only else None
        self.ledger = Ledger()
        self.snapshot: Snapshot | None = None
        # What a thaw would publish.
        self.waiting = Changes()
        if saved := store.state.feeds.get(key):
            self.ledger, snapshot = restored(saved)
            # A rollback is the operator's word, and needs no discovery to confirm it.
            is_rollback = self._history and self.freezer.freeze and self.freezer.freeze.rollback == snapshot.revision
            self.snapshot = replace(snapshot, confirmed=bool(is_rollback))

    async def publish(self, ledger: Ledger, *, cause: str, trace_id: str) -> None:
        """Save the ledger. Its topology becomes the snapshot, unless nothing vouches for it or writing is frozen."""
        previous, topology, freeze = self.snapshot, ledger.topology, self.freezer.freeze
        if not (ledger.is_confirmed or ledger.accepted > self.ledger.accepted) or not (previous or ledger.can_be_first):
            # A rollback vouches for its snapshot only until the thaw.
            return await self._commit(
                ledger, previous and replace(previous, confirmed=previous.confirmed and bool(freeze))
            )
        if previous and freeze and self._completes_rollback(previous, topology):
            await self._roll_back(
                previous.topology, topology, ledger, "rollback, completed by a provider", trace_id, freeze.why
            )
            return None
        fresh = await compute(partial(self._next, topology, cause, trace_id), size=len(topology.nodes))
        is_new, freeze = not previous or previous.revision != fresh.revision, self.freezer.freeze
        # A rollback that is whole must not come to wait for a provider, which would then fill in today's values.
        if freeze and (is_new or freeze.rollback == fresh.revision):
            self.waiting = fresh.changes if is_new else Changes()
            standing = previous and replace(previous, topology=with_evidence(previous.topology, topology))
            return await self._commit(ledger, standing)
        self.waiting = Changes()
        return await self._commit(ledger, replace(fresh, confirmed=ledger.is_confirmed))

    async def roll_back(self, earlier: Snapshot, *, trace_id: str) -> Snapshot:
        """The ledger stays as it is, so that a thaw publishes the truth again."""
        present, to = self.snapshot.topology if self.snapshot else Topology(), f"to revision {earlier.revision}"
        return await self._roll_back(
            earlier.topology, present, self.ledger, f"rollback {to}", trace_id, f"rolled back {to}"
        )

    async def _roll_back(
        self, earlier: Topology, present: Topology, ledger: Ledger, cause: str, trace_id: str, why: str
    ) -> Snapshot:
        def make() -> tuple[Snapshot, Changes]:
            snapshot = self._next(rolled_back(earlier, present, ledger), cause, trace_id, is_forced=True)
            return snapshot, compare(snapshot.topology, ledger.topology) if ledger.is_confirmed else Changes()

        snapshot, self.waiting = await compute(make, size=len(earlier.nodes))
        await self._commit(ledger, snapshot, rollback=why)
        return snapshot

    def _completes_rollback(self, standing: Snapshot, topology: Topology) -> bool:
        """Whether a provider has answered that sinks were waiting for, before they could write the rollback."""
        freeze, awaited = self.freezer.freeze, standing.topology.unknown.providers.keys()
        is_rollback = freeze and freeze.rollback == standing.revision and freeze.rolled_back is not None
        return bool(is_rollback and awaited - topology.unknown.providers.keys())

    async def follow(self, snapshot: Snapshot) -> None:
        """Take over another journal's snapshot."""
        self.snapshot = None
        await self._commit(await compute(partial(Ledger.of, snapshot.topology), size=_size(snapshot)), snapshot)

    def _next(self, topology: Topology, cause: str, trace_id: str, *, is_forced: bool = False) -> Snapshot:
        """It has the present revision if only the evidence is fresher."""
        previous = self.snapshot
        if previous and not is_forced and _is_same(previous.topology, topology):
            return replace(previous, topology=topology)
        revision = max(previous.revision if previous else 0, self._history.newest if self._history else 0) + 1
        changes = compare(previous.topology if previous else Topology(), topology)
        return Snapshot(revision, changes, time.time(), trace_id, cause, topology=topology)

    async def _commit(self, ledger: Ledger, snapshot: Snapshot | None, *, rollback: str = "") -> None:
        """`rollback` is the reason for the freeze that is saved together with one."""
        if snapshot:
            encode = partial(self._encode, ledger, snapshot, is_rollback=bool(rollback))
            feed, records = await compute(encode, size=_size(snapshot))
            self._store.keep_feed(self._key, feed)
            for record in records:
                self._store.history.add(record)
            if rollback:
                self.freezer.keep_rollback(snapshot.revision, rollback)
        self.ledger, self.snapshot = ledger, snapshot
        await self._store.save()

    def _encode(self, ledger: Ledger, snapshot: Snapshot, *, is_rollback: bool) -> tuple[StoredFeed, list[Record]]:
        previous, saved, records = self.snapshot, self._store.state.feeds.get(self._key), []
        if history := self._history:
            if previous and (not history.last or history.last.revision < previous.revision):
                # A change can be undone only if the history has what it started from.
                records.append(Record.of(None, replace(previous, cause=previous.cause or "saved before the history")))
            # A ConfigMap has little room, and seldom loses its state without its history.
            is_whole = is_rollback and history.database.path is not None
            if not previous or previous.revision != snapshot.revision:
                records.append(Record.of(previous, snapshot, is_rollback=is_rollback, is_whole=is_whole))
            elif history.last and history.last.revision == snapshot.revision:
                awaited = snapshot.topology.unknown.providers
                if previous.topology.unknown.providers.keys() - awaited.keys():
                    records.append(history.last.awaiting(awaited))
        last = (previous.topology, saved.snapshot) if saved and previous else None
        return stored(ledger, snapshot, last), records


async def recover_rollback(store: StateStore, freezer: Freezer) -> None:
    """If the history ends in a rollback that the state has lost, put it back in force."""
    last, saved = store.history.last, store.state.feeds.get(CONFIG_FEED)
    if last and last.revision > (saved.snapshot.revision if saved else 0) and last.delta().is_rollback:
        snapshot = await store.history.snapshot_at(last.revision, None)
        store.keep_feed(CONFIG_FEED, stored(Ledger(listing=Listing(roster=snapshot.topology.roster)), snapshot, None))
        freezer.keep_rollback(last.revision, f"the history ends in a {last.cause}")
        await store.save()


def _size(snapshot: Snapshot) -> int:
    return len(snapshot.topology.nodes)


def _is_same(old: Topology, new: Topology) -> bool:
    def shown(topology: Topology) -> tuple[object, ...]:
        unplaced = {name: node.instance for name, node in topology.unplaced.items()}
        return unplaced, topology.switch_names, topology.no_topology, topology.requested

    if differing(old.nodes, new.nodes):
        return False
    # A rollback must be able to tell that a Node was replaced, even if it has the place of the old one.
    return shown(old) == shown(new) and not any(name in new.nodes for name in other_machines(old.roster, new.roster))
