"""Every revision that is kept, in SQLite. An earlier topology is made by undoing revisions from the present one."""

import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio
import msgspec

from pipeline.errors import Failure, InputError, TopocastError
from pipeline.model.topology import Topology
from pipeline.runtime.delta import AFTER, BEFORE, Delta, replayed
from pipeline.runtime.messages import Snapshot
from pipeline.supervision import attempt, compute
from pipeline.telemetry.logs import log

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

DEFAULT_KEEP = 90 * 86400.0
# Revisions that wait for a full disk to have room again.
MAX_UNSAVED = 1_000
_DEADLINE = 5.0
_SCHEMA = """
create table if not exists revisions (
    revision integer primary key, base integer not null, published real not null, cause text not null,
    trace_id text not null, delta blob not null, names text not null
);
create index if not exists by_time on revisions (published);
"""
_COLUMNS = "revision, base, published, cause, trace_id, delta"


class Record(msgspec.Struct, frozen=True, array_like=True):
    revision: int
    # The revision that `delta` starts from. It is the one before, unless a state was lost or could not be saved.
    base: int
    published: float
    cause: str
    trace_id: str
    packed: bytes

    @classmethod
    def of(cls, previous: Snapshot | None, snapshot: Snapshot) -> "Record":
        delta = Delta.between(previous.topology if previous else Topology(), snapshot.topology)
        packed = zlib.compress(msgspec.json.encode(delta), 3)
        base = previous.revision if previous else 0
        return cls(snapshot.revision, base, snapshot.published, snapshot.cause, snapshot.trace_id, packed)

    def delta(self) -> Delta:
        try:
            return _decode(zlib.decompress(self.packed))
        except (zlib.error, msgspec.DecodeError, TypeError) as error:
            raise TopocastError(f"revision {self.revision} is damaged in the history", status=404) from error


_decode = msgspec.json.Decoder(Delta).decode


class History:
    """With no `path` it lives in memory. Its trouble is reported in `error`, and never stops a publication."""

    def __init__(self, path: Path | None = None) -> None:
        self.keep = DEFAULT_KEEP
        self.error: str | None = None
        # The highest revision that it has ever held, which is never given out again.
        self.newest = 0
        self._path, self._lock = path, threading.Lock()
        self._connection: Connection | None = None
        self._unsaved: deque[Record] = deque(maxlen=MAX_UNSAVED)

    async def open(self) -> None:
        def newest(database: "Connection") -> int:
            return int(database.execute("select coalesce(max(revision), 0) from revisions").fetchone()[0])

        if not self._path or await anyio.Path(self._path).exists():
            found = await attempt(partial(self._run, newest), what="reading the history", timeout=_DEADLINE)
            self.newest = 0 if isinstance(found, Failure) else found

    async def add(self, record: Record) -> None:
        self._unsaved.append(record)
        self.newest = record.revision
        await self.flush()

    async def flush(self) -> None:
        if not (records := list(self._unsaved)):
            return
        work = partial(self._run, partial(self._insert, records), size=sum(len(one.packed) for one in records) // 10)
        failure = await attempt(work, what="saving the history", timeout=_DEADLINE)
        if failure and failure.message != self.error:
            log.warning("the history cannot be saved", error=failure.message)
        self.error = failure.message if failure else None
        while not failure and self._unsaved and self._unsaved[0].revision <= records[-1].revision:
            self._unsaved.popleft()

    async def records(self, *, node: str = "", since: float = 0, before: int = 0, limit: int = -1) -> list[Record]:
        """Newest first. `node` keeps those that changed its place."""
        query = f"""select {_COLUMNS} from revisions
            where (published >= ?1 or revision = ?2) and published >= ?3 and (?4 = 0 or revision < ?4)
            and (?5 = '' or instr(names, char(10) || ?5 || char(10))) order by revision desc limit ?6"""
        values = (time.time() - self.keep, self.newest, since, before, node, limit)
        await self.flush()
        return await self._run(lambda database: [Record(*row) for row in database.execute(query, values)])

    async def snapshot_at(self, revision: int, present: Snapshot | None) -> Snapshot:
        if present and present.revision == revision:
            return present
        records = {record.revision: record for record in await self.records()}
        if not (wanted := records.get(revision)):
            kept = f"the oldest is {min(records)} and the newest {max(records)}" if records else "none is"
            raise InputError(f"revision {revision} is not kept; {kept}", status=404)
        undone, made = _ancestry(present.revision if present else 0, records), _ancestry(revision, records)
        if (common := next((one for one in made if one in undone), None)) is None:
            raise InputError(f"revision {revision} cannot be rebuilt, as later ones are missing", status=404)

        def rebuild() -> Snapshot:
            steps = [(one, BEFORE) for one in list(undone)[: undone[common]]]
            steps += [(one, AFTER) for one in reversed(list(made)[: made[common]])]
            topology = replayed(
                present.topology if present else Topology(), ((records[n].delta(), s) for n, s in steps)
            )
            return Snapshot(
                revision, topology, wanted.delta().changes(), wanted.published, wanted.trace_id, wanted.cause
            )

        return await compute(rebuild, size=len(records) * 10 + (len(present.topology.nodes) if present else 0))

    def dump(self, room: int) -> bytes:
        """For a history in memory: the newest records that fit in `room` bytes. The others are dropped."""

        def newest(database: "Connection") -> bytes:
            parts, used = [], 16
            for row in database.execute(f"select {_COLUMNS} from revisions order by revision desc").fetchall():
                part = msgspec.msgpack.encode(Record(*row))
                if (used := used + len(part)) > room:
                    database.execute("delete from revisions where revision <= ?", (row[0],))
                    break
                parts.append(msgspec.Raw(part))
            return msgspec.msgpack.encode(parts) if parts else b""

        return self._locked(newest)

    def load(self, dumped: bytes) -> None:
        """For a history in memory: start again from what `dump` gave, in this process or in another."""
        self._unsaved.clear()
        self._locked(lambda database: database.execute("delete from revisions"))
        try:
            self._locked(partial(self._insert, msgspec.msgpack.decode(dumped, type=list[Record]) if dumped else []))
        except (msgspec.DecodeError, TopocastError, OverflowError) as error:
            log.warning("starting without the saved history, which is damaged", cause=str(error))

    def _insert(self, records: Iterable[Record], database: "Connection") -> None:
        for record in records:
            changes = record.delta().changes()
            names = "\n".join(["", *changes.added, *changes.removed, *(move.node for move in changes.moved), ""])
            row = (*msgspec.structs.astuple(record), names)
            database.execute("insert or replace into revisions values (?, ?, ?, ?, ?, ?, ?)", row)
        expired = "published < ? and revision < (select max(revision) from revisions)"
        database.execute(f"delete from revisions where {expired}", (time.time() - self.keep,))

    async def _run(self, work: Callable[["Connection"], T], *, size: int = 0) -> T:
        if self._path:
            return await anyio.to_thread.run_sync(self._locked, work, abandon_on_cancel=True)
        return await compute(partial(self._locked, work), size=size)

    def _locked(self, work: Callable[["Connection"], T]) -> T:
        import sqlite3

        # A file system that hangs must not take one more thread with every revision.
        if not self._lock.acquire(timeout=_DEADLINE):
            raise TopocastError(f"cannot use the history {self._path}: an earlier read or write has not finished")
        try:
            try:
                return self._in_transaction(work)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorname", "") not in ("SQLITE_CORRUPT", "SQLITE_NOTADB") or not self._path:
                    raise
                aside = self._path.rename(self._path.with_name(f"{self._path.name}.unreadable-{time.time_ns()}"))
                log.warning("starting a new history, as the old one is damaged", cause=str(error), kept=str(aside))
                return self._in_transaction(work)
        except (sqlite3.Error, OSError) as error:
            raise TopocastError(f"cannot use the history {self._path}: {error}") from error
        finally:
            self._lock.release()

    def _in_transaction(self, work: Callable[["Connection"], T]) -> T:
        """A file is opened for each use, so that one which was removed or replaced meanwhile is noticed."""
        import sqlite3

        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        database = self._connection or sqlite3.connect(self._path or ":memory:", check_same_thread=False)
        try:
            if not self._connection:
                database.executescript(_SCHEMA)
            self._connection = None if self._path else database
            with database:
                return work(database)
        finally:
            if self._path:
                with suppress(sqlite3.Error):
                    database.close()


def _ancestry(revision: int, records: dict[int, Record]) -> dict[int, int]:
    """That revision and each one that it was made from, in turn, with its position."""
    chain: dict[int, int] = {}
    while revision not in chain:
        chain[revision] = len(chain)
        revision = records[revision].base if revision in records else revision
    return chain
