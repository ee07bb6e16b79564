"""What outlives a restart: each feed's last snapshot and each sink's memory, in one versioned document."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

import anyio
import msgspec

from pipeline.clients.files import read_if_present, replace_file
from pipeline.errors import Failure, InputError, TopocastError
from pipeline.runtime.history import History
from pipeline.runtime.stored_snapshot import FEED, StoredSnapshot
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log

T = TypeVar("T")

FORMAT_VERSION = 1
MAX_STATE_BYTES = 1 << 30
# Requests can open feeds and sinks without end. The sections of the least recently used make room.
MAX_REQUEST_SECTIONS = 192
REQUEST_PREFIX = "request-"
_DEADLINE = 10.0


class Backend(Protocol):
    async def read(self) -> bytes | None: ...

    async def write(self, data: bytes) -> None: ...

    async def set_aside(self, data: bytes) -> str:
        """Keep `data`, which cannot be used, where no later write reaches it. Returns where."""


class Server(msgspec.Struct, frozen=True):
    url: str
    # The lease that it shares with its replicas, if it has any.
    lease: str
    # What its `/healthz` gives in a header: the lease, or else something that only this process has.
    id: str


@runtime_checkable
class Claimable(Protocol):
    """A backend that has no lock of its own."""

    async def claim(self, server: Server) -> None: ...


class FileBackend:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    async def read(self) -> bytes | None:
        try:
            return await read_if_present(self.path, MAX_STATE_BYTES)
        except TopocastError as error:
            # A path below a plain file can hold no state, now or later.
            if error.__cause__ and isinstance(error.__cause__.__cause__, NotADirectoryError):
                return None
            raise

    async def write(self, data: bytes) -> None:
        await replace_file(self.path, data, make_folder=True)

    async def set_aside(self, data: bytes) -> str:
        aside = self.path.with_name(f"{self.path.name}.unreadable-{time.time_ns()}")
        await replace_file(aside, data)
        await anyio.Path(self.path).unlink()
        return str(aside)


class _Header(msgspec.Struct):
    version: int


class _Document(_Header):
    sections: dict[str, msgspec.Raw]


class StateStore:
    """With no backend it remembers for the life of the process. A backend's trouble is a warning, never fatal."""

    def __init__(
        self, backend: Backend | None = None, *, history: History | None = None, read_only: bool = False
    ) -> None:
        self.history = history or History()
        self._backend = backend
        self._read_only = read_only
        self._sections: dict[str, msgspec.Raw] = {}
        self._lock = anyio.Lock()
        self.is_loaded = False
        self._unsaved = False
        self.error: str | None = None

    def memory(self, kind: str, name: str) -> "Memory":
        return Memory(self, f"{kind}/{name}")

    async def load(self) -> None:
        """Start again from what the backend holds, which another replica may have written."""
        async with self._lock:
            self._sections, self.is_loaded, self._unsaved = {}, False, False
            self._report("read", await attempt(self._read, what=f"reading {self._backend}", timeout=_DEADLINE))
            if self.is_loaded and not self._read_only:
                await self.history.open()

    async def claim(self, server: Server) -> None:
        """Say which server uses the state. Raises if another one does."""
        if isinstance(self._backend, Claimable):
            await self._backend.claim(server)
            self._unsaved |= not server.lease
            await self.flush()

    async def flush(self) -> None:
        """Save what is unsaved."""
        async with self._lock:
            if self._unsaved and not self._read_only:
                failure = await attempt(self._write, what=f"writing {self._backend}", timeout=_DEADLINE)
                self._report("saved", failure)

    def get(self, section: str) -> msgspec.Raw | None:
        return self._sections.get(section)

    def rename(self, old: str, new: str) -> None:
        if old in self._sections and new not in self._sections:
            self._sections[new] = self._sections.pop(old)

    async def put(self, sections: Mapping[str, msgspec.Raw]) -> None:
        """Save these sections in one write."""
        for section, value in sections.items():
            if self._sections.get(section) != value:
                self._sections.pop(section, None)
                self._sections[section] = value
                self._unsaved = True
        for old in [key for key in self._sections if f"/{REQUEST_PREFIX}" in key][:-MAX_REQUEST_SECTIONS]:
            del self._sections[old]
        await self.flush()

    async def _read(self) -> None:
        data = await self._backend.read() if self._backend else None
        if self._backend and data is not None:
            try:
                self._sections = _decode(data) | self._sections
            except InputError as error:
                aside = None if self._read_only else await self._backend.set_aside(data)
                log.warning("starting without the saved state", cause=str(error), state=str(self._backend), kept=aside)
        self.is_loaded = True

    async def _write(self) -> None:
        # State that could not be read is never written over unseen.
        if not self.is_loaded:
            await self._read()
        sections = dict(self._sections)
        if self._backend:
            await self._backend.write(msgspec.json.encode(_Document(FORMAT_VERSION, sections)))
        self._unsaved = sections != self._sections

    def _report(self, verb: str, failure: Failure | None) -> None:
        error = failure.message if failure else None
        if error and error != self.error:
            log.warning(f"the state cannot be {verb}", error=error)
        self.error = error


def _decode(data: bytes) -> dict[str, msgspec.Raw]:
    try:
        version = msgspec.json.decode(data, type=_Header).version
        if version != FORMAT_VERSION:
            raise InputError(f"it has format version {version}, and this release reads {FORMAT_VERSION}")
        sections = msgspec.json.decode(data, type=_Document).sections
        for name, section in sections.items():
            if name.startswith(f"{FEED}/"):
                msgspec.json.decode(section, type=StoredSnapshot)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"it is damaged: {error}") from error
    return {name: section.copy() for name, section in sections.items()}


class Memory:
    """One section of the store, holding anything that msgspec can write as JSON."""

    def __init__(self, store: StateStore, section: str) -> None:
        self._store, self._section = store, section

    def recall(self, shape: type[T]) -> T | None:
        """What was last remembered, if it has that shape. A sink's name may have passed to another engine."""
        stored = self._store.get(self._section)
        try:
            return None if stored is None else msgspec.json.decode(stored, type=shape)
        except msgspec.DecodeError:
            return None

    async def remember(self, value: object) -> None:
        await self.remember_together([(self, value)])

    async def remember_together(self, values: Iterable[tuple["Memory", object]]) -> None:
        """Save several sections of this store, so that a crash keeps all or none."""
        await self._store.put({one._section: msgspec.Raw(msgspec.json.encode(value)) for one, value in values})

    def part(self, kind: str) -> "Memory":
        """The section of that kind which has the same name."""
        return Memory(self._store, f"{kind}/{self._section.partition('/')[2]}")
