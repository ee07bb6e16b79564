"""Every revision that is kept. An earlier topology is made by undoing revisions from the present one."""

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.revision import Snapshot
from pipeline.model.topology import Topology, Unknown
from pipeline.state.database import Database
from pipeline.state.delta import AFTER, BEFORE, replayed
from pipeline.state.record import Record
from pipeline.state.trouble import Trouble
from pipeline.supervision import attempt, compute, in_thread

T = TypeVar("T")

DEFAULT_KEEP = 90 * 86400.0
MAX_REVISION = 1 << 53
# Revisions that wait for a full disk to have room again.
MAX_UNSAVED = 1_000
_PAGE = 50
_DEADLINE = 5.0
_OPEN_DEADLINE = 120.0


class History:
    """With no `path` it lives in memory. Its trouble never stops a publication."""

    def __init__(self, path: Path | None = None) -> None:
        self.keep = DEFAULT_KEEP
        # The highest revision that it has ever held, which is never given out again.
        self.newest = 0
        self.database, self.trouble = Database(path), Trouble("history")
        self._unsaved: deque[Record] = deque(maxlen=MAX_UNSAVED)

    @property
    def last(self) -> Record | None:
        return self._unsaved[-1] if self._unsaved else self.database.last

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    async def open(self) -> None:
        self._unsaved.clear()
        await self.flush(timeout=_OPEN_DEADLINE)
        self.newest = self.last.revision if self.last else 0

    def add(self, record: Record) -> None:
        """It can be read at once, and is saved by the next `flush`."""
        self._unsaved.append(record.sealed(after=self.last))
        self.newest = max(self.newest, record.revision)

    def note_thaw(self, rollback: int) -> None:
        """A thaw may make no revision, and a state that is lost later must not bring the rollback back."""
        if (last := self.last) and last.revision == rollback:
            self.add(last.thawed())

    async def flush(self, *, timeout: float = _DEADLINE) -> None:
        """Save what is unsaved, drop what has expired, and notice a file that has gone."""
        records, database = list(self._unsaved), self.database

        def work() -> None:
            database.check()
            last, first = records[-1] if records else database.last, database.first
            expired = last.elapsed_at(time.time()) - self.keep if last else 0.0
            if records or (first and first != last and first.elapsed < expired):
                database.insert(records, expired=expired)

        size = sum(len(one.packed) for one in records) // 10
        failure = await attempt(partial(self._run, work, size), what="saving the history", timeout=timeout)
        self.trouble.failing("revisions are not being saved", failure)
        for record in () if failure else records:
            if self._unsaved and self._unsaved[0] is record:
                self._unsaved.popleft()

    async def records(self, *, before: int = 0, limit: int, node: str = "", since: float = 0) -> AsyncIterator[Record]:
        """Newest first. `node` keeps those that changed its place."""
        before = before or MAX_REVISION
        for record in reversed(list(self._unsaved)):
            if limit and record.revision < before:
                before = record.revision
                if record.published >= since and (not node or node in record.delta().changes().nodes()):
                    limit -= 1
                    yield record
        while limit:
            select = partial(self.database.select, before=before, limit=min(limit, _PAGE), node=node, since=since)
            page = await self._run(select) if self.database.last else []
            for record in page:
                yield record
            before, limit = (page[-1].revision, limit - _PAGE) if len(page) == _PAGE else (0, 0)

    async def snapshot_at(self, revision: int, present: Snapshot | None) -> Snapshot:
        if present and present.revision == revision:
            return present
        await self.flush()
        if not (made := await self._ancestry(revision, down_to=revision - 1)):
            raise InputError(f"revision {revision} is not kept; {self._extent()}", status=404)
        wanted = made[0]
        undone = await self._ancestry(present.revision, down_to=revision) if present else []
        if present and undone and undone[-1].base == revision:
            start, steps = present.topology, [(record, BEFORE) for record in undone]
        else:
            start, steps = Topology(), [(record, AFTER) for record in await self._from_nothing(wanted)]

        def rebuild() -> Snapshot:
            topology, delta = replayed(start, ((record.delta(), side) for record, side in steps)), wanted.delta()
            blank = [kind for kind, facet in topology.facets().items() if not facet.values]
            awaited = Unknown(providers=dict.fromkeys(blank if delta.awaited is None else delta.awaited, ()))
            told = wanted.as_revision(delta)
            topology = replace(topology, unknown=awaited)
            return Snapshot(revision, told.changes, told.published, told.trace_id, told.cause, topology=topology)

        return await compute(rebuild, size=len(start.nodes) + sum(len(one.packed) // 10 + 10 for one, _ in steps))

    async def _ancestry(self, revision: int, *, down_to: int) -> list[Record]:
        """That revision and each one that it was made from, as long as they are kept and later than `down_to`."""
        chain = []
        async for record in self.records(before=revision + 1, limit=max(revision - down_to, 0)):
            if record.revision == revision > down_to:
                chain.append(record)
                revision = record.base
        return chain

    async def _from_nothing(self, wanted: Record) -> list[Record]:
        """For a revision that the present one was not made from, as when a state was lost."""
        chain = [wanted] if wanted.delta().is_whole else await self._ancestry(wanted.revision, down_to=0)
        while chain[-1].base and not chain[-1].delta().is_whole:
            if len(chain) == 1:
                raise InputError(f"revision {wanted.revision} cannot be rebuilt, as others are missing", status=404)
            chain.pop()
        return chain[::-1]

    def _extent(self) -> str:
        first, last = self.database.first or next(iter(self._unsaved), None), self.last
        return f"the oldest is {first.revision} and the newest {last.revision}" if first and last else "none is"

    async def _run(self, work: Callable[[], T], size: int = 0) -> T:
        try:
            return await (in_thread(work) if self.database.path else compute(work, size=size))
        finally:
            while self.database.losses:
                self.trouble.lost(self.database.losses.pop(0))
