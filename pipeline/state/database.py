"""The history's records in SQLite, in a file or in memory. Its methods block. Damage costs only the records it hit."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from pipeline.clients.files import Signature, signature
from pipeline.errors import TopocastError
from pipeline.state.migrations import read_records
from pipeline.state.record import HISTORY_VERSION, Record

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")

_LOCK_SECONDS = 5.0
_SCHEMA = f"""
begin;
create table revisions (
    revision integer primary key, base integer not null, published real not null, cause text not null,
    trace_id text not null, delta blob not null, elapsed real not null, checksum integer not null, names text not null
);
pragma user_version = {HISTORY_VERSION};
commit;
"""
_SELECT = "select revision, base, published, cause, trace_id, delta, elapsed, checksum from revisions"
# The errors that tell of the machine. Any other tells of the file.
_OUTSIDE_ERRORS = ("FULL", "IOERR", "CANTOPEN", "BUSY", "LOCKED", "PERM", "NOMEM", "PROTOCOL", "READONLY_")


class _DamageError(Exception):
    pass


class _Dump(msgspec.Struct):
    version: int
    # Newest first.
    records: list[list[Any]]


class Database:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.first: Record | None = None
        self.last: Record | None = None
        # What has been lost, until someone takes note of it.
        self.losses: list[str] = []
        self._lock = threading.Lock()
        self._in_memory: Connection | None = None
        # The file as it was last left. Anything else is checked before it is used.
        self._left: Signature = ()

    def check(self) -> None:
        if self.path and signature(self.path) != self._left:
            self._use(lambda _: None)

    def insert(self, records: Iterable[Record], *, expired: float) -> None:
        """Also drops those from before the time `expired`, but never the newest."""

        def work(database: "Connection") -> None:
            _insert(database, records)
            first_kept = "select revision from revisions where elapsed >= ? order by revision limit 1"
            newest = "select max(revision) from revisions"
            database.execute(f"delete from revisions where revision < coalesce(({first_kept}), ({newest}))", [expired])
            self.first, self.last = _ends(database)

        self._use(work)

    def select(self, *, before: int, limit: int, node: str = "", since: float = 0.0) -> list[Record]:
        """Newest first."""
        query = f"""{_SELECT} where revision < ?1 and published >= ?2
            and (?3 = '' or instr(names, char(10) || ?3 || char(10))) order by revision desc limit ?4"""
        return self._use(lambda database: [*map(_sound, database.execute(query, (before, since, node, limit)))])

    def dump(self, room: int) -> bytes:
        """The newest records that fit in `room` bytes. The others are dropped."""

        def work(database: "Connection") -> bytes:
            parts, used = [], 32
            for row in database.execute(f"{_SELECT} order by revision desc").fetchall():
                part = msgspec.msgpack.encode(row)
                if (used := used + len(part)) > room:
                    database.execute("delete from revisions where revision <= ?", row[:1])
                    break
                parts.append(msgspec.Raw(part))
            self.first, self.last = _ends(database)
            return msgspec.msgpack.encode({"version": HISTORY_VERSION, "records": parts}) if parts else b""

        return self._use(work)

    def load(self, dumped: bytes) -> bool:
        """Start again from what `dump` gave, in this process or in another. False if some of it is damaged."""
        records: list[Record | None] = [None]
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            found = msgspec.msgpack.decode(dumped, type=_Dump | list[list[Any]]) if dumped else []
            records = [*read_records(reversed(found.records if isinstance(found, _Dump) else found))]

        def work(database: "Connection") -> None:
            database.execute("delete from revisions")
            _insert(database, filter(None, records))
            self.first, self.last = _ends(database)

        self._use(work)
        return all(records)

    def _use(self, work: Callable[["Connection"], T]) -> T:
        import sqlite3

        # A file system that hangs must not take one more thread with every revision.
        if not self._lock.acquire(timeout=_LOCK_SECONDS):
            raise TopocastError(f"cannot use the history {self.path}: an earlier read or write has not finished")
        try:
            if not self.path:
                self._in_memory = self._in_memory or _created(":memory:")
                with self._in_memory as database:
                    return work(database)
            try:
                return self._in_file(self.path, work)
            except (sqlite3.DatabaseError, _DamageError, UnicodeDecodeError, MemoryError) as error:
                if isinstance(error, sqlite3.DatabaseError) and not _is_damage(error, self.path):
                    raise
                self._rebuild(self.path, _salvaged(self.path), damage=str(error))
                return self._in_file(self.path, work)
        except (sqlite3.Error, OSError, _DamageError) as error:
            raise TopocastError(f"cannot use the history {self.path}: {error}") from error
        finally:
            self._lock.release()

    def _in_file(self, path: Path, work: Callable[["Connection"], T]) -> T:
        """The file is opened for each use, so that one which was removed or replaced meanwhile is noticed."""
        if not (found := signature(path)) or found != self._left:
            self._examine(path)
        try:
            with closing(_connect(path)) as database, database:
                return work(database)
        finally:
            self._left = signature(path)

    def _examine(self, path: Path) -> None:
        if not path.exists():
            self._rebuild(path, [])
        with closing(_connect(path)) as database:
            if (version := database.execute("pragma user_version").fetchone()[0]) not in (0, HISTORY_VERSION):
                raise _DamageError(f"it has format version {version}, and this release reads up to {HISTORY_VERSION}")
            if (verdict := database.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
                raise _DamageError(" ".join(verdict.split()))
            if version:
                for row in database.execute(_SELECT):
                    _sound(row)
            else:
                records = [*read_records(database.execute("select * from revisions order by revision"))]
                self._rebuild(path, records, damage="" if all(records) else "a revision cannot be read")
        with closing(_connect(path)) as database:
            held, (self.first, self.last) = self.last, _ends(database)
        if held and not self.losses and (not self.last or self.last.revision < held.revision):
            self.losses.append(f"the history {path} was deleted or replaced, so earlier revisions are lost")

    def _rebuild(self, path: Path, records: Iterable[Record | None], *, damage: str = "") -> None:
        """The old file stays until the new one is whole, and is kept if it is damaged."""
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.topocast-draft")
        draft.unlink(missing_ok=True)
        with closing(_created(draft)) as database, database:
            _insert(database, filter(None, records))
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        if damage:
            aside = path.rename(path.with_name(f"{path.name}.unreadable-{time.time_ns()}"))
            self.losses.append(f"the history is damaged ({damage}), and revisions may be lost; it is kept as {aside}")
        draft.replace(path)


def _connect(path: Path | str) -> "Connection":
    import sqlite3

    database = sqlite3.connect(path, check_same_thread=False)
    database.text_factory = lambda data: data.decode(errors="replace")
    return database


def _created(path: Path | str) -> "Connection":
    database = _connect(path)
    database.executescript(_SCHEMA)
    return database


def _is_damage(error: Exception, path: Path) -> bool:
    name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
    # A bit in its header can make a file read-only too.
    return os.access(path, os.W_OK) if name == "READONLY" else bool(name) and not name.startswith(_OUTSIDE_ERRORS)


def _sound(row: Sequence[Any]) -> Record:
    if not (record := Record.checked(row)):
        raise _DamageError("a revision does not match its checksum")
    return record


def _ends(database: "Connection") -> tuple[Record | None, Record | None]:
    first, last = (database.execute(f"{_SELECT} order by revision {way} limit 1").fetchone() for way in ("asc", "desc"))
    return (_sound(first), _sound(last)) if first and last else (None, None)


def _insert(database: "Connection", records: Iterable[Record]) -> None:
    for record in records:
        names = "\n".join(["", *record.delta().changes().nodes(), ""])
        row = (*msgspec.structs.astuple(record), names)
        database.execute("insert or replace into revisions values (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def _salvaged(path: Path) -> Iterator[Record | None]:
    """All that can be reached from either end of the table."""
    import sqlite3

    rows = {}
    for way in ("asc", "desc"):
        with closing(_connect(path)) as database, suppress(sqlite3.DatabaseError, UnicodeDecodeError, MemoryError):
            for row in database.execute(f"select * from revisions order by rowid {way}"):
                rows[row[0]] = row
    return read_records(rows[key] for key in sorted(key for key in rows if isinstance(key, int)))
