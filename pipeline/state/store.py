"""Holds the state in memory, and keeps its backend equal to that."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Literal, TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from pipeline.conditions import Condition
from pipeline.errors import Failure, InputError, TopocastError
from pipeline.state.backend import Backend, Server
from pipeline.state.document import CONFIG_FEED, REQUEST_PREFIX, VERSION, WRITES, State, StoredFeed, Write
from pipeline.state.history import History
from pipeline.state.migrations import read_state
from pipeline.state.trouble import Trouble
from pipeline.supervision import attempt
from pipeline.telemetry.logs import log

T = TypeVar("T")

# Requests can name targets without end. What was least recently changed makes room.
MAX_REQUEST_ENTRIES = 128
CHECK_SECONDS = 5.0
_DEADLINE = 10.0
_AFRESH = "the server has started afresh, with no freeze, hold or names from before"

_Found = Literal["none", "damaged", "older", "current"]


class StateStore:
    """With no backend it remembers for the life of the process. A backend's trouble is never fatal."""

    def __init__(
        self, backend: Backend | None = None, *, history: History | None = None, read_only: bool = False
    ) -> None:
        self.history, self.read_only = history or History(), read_only
        self.state = self._saved = State()
        self.is_loaded = backend is None
        self.trouble = Trouble("state")
        self._backend, self._lock = backend, anyio.Lock()

    def conditions(self) -> Iterator[Condition]:
        return chain(self.trouble.conditions, self.history.trouble.conditions)

    def memory(self, kind: str, name: str, *, is_dry: bool = False) -> "Memory":
        return Memory(self, f"{kind}/{name}", is_dry=is_dry)

    def writes(self) -> list[Write]:
        """The last writes of every sink, newest first."""
        parts = (Memory(self, key).recall(list[Write]) for key in self.state.memories if key.startswith(f"{WRITES}/"))
        return sorted((write for part in parts for write in part or ()), key=lambda write: -write.at)

    def keep_feed(self, key: str, feed: StoredFeed) -> None:
        if self.state.feeds.get(key) != feed:
            self.state = replace(self.state, feeds=_with_entry(self.state.feeds, key, feed))

    def keep_memory(self, key: str, value: msgspec.Raw) -> None:
        if self.state.memories.get(key) != value:
            self.state = replace(self.state, memories=_with_entry(self.state.memories, key, value))

    async def load(self) -> None:
        """Start again from what the backend holds, which another replica may have written."""
        async with self._lock:
            if not (backend := self._backend):
                return
            found = await attempt(partial(self._read, backend), what=f"reading {backend}", timeout=_DEADLINE)
            failure = found if isinstance(found, Failure) else None
            self.trouble.failing("the state cannot be read, so nothing is discovered or written", failure)
            self.is_loaded = not failure
            if self.is_loaded and not self.read_only:
                await self.history.open()
                self._report_missing(found)

    async def claim(self, server: Server) -> None:
        """Say which server uses the state. Raises if another one does."""
        if self._backend and await self._backend.claim(server):
            self._saved = State()
            await self.save()

    async def save(self) -> None:
        """Save what is unsaved. The history goes first: one that is ahead of the state loses nothing."""
        async with self._lock:
            if self.read_only or not self.is_loaded:
                return
            if self.history.has_unsaved:
                await self.history.flush()
            if (backend := self._backend) and (state := self.state) is not self._saved:
                work = partial(backend.write, msgspec.json.encode(state))
                failure = await attempt(work, what=f"writing {backend}", timeout=_DEADLINE)
                self.trouble.failing("the state cannot be saved, so a restart would lose changes", failure)
                self._saved = self._saved if failure else state

    def release(self) -> None:
        """Another replica may take the state over, so nothing is saved until it is loaded again."""
        self.is_loaded = self._backend is None

    async def require_saved(self, effect: str) -> None:
        """For a command, which has not done its job unless `effect` outlasts a restart."""
        if not self.is_loaded:
            raise TopocastError(f"{effect}, but this server has stopped leading; see /v1/status", status=503)
        await self._notice_loss()
        await self.save()
        if error := self.trouble.error:
            raise TopocastError(
                f"{effect}, but a restart would undo that until the state is saved: {error}", status=507
            )

    async def keep_saved(self) -> None:
        """Runs for as long as a server leads."""
        async with anyio.create_task_group() as tasks:
            if self._backend:
                tasks.start_soon(self._backend.watch)
            while True:
                await anyio.sleep(CHECK_SECONDS)
                await self._notice_loss()
                await self.save()
                await self.history.flush()

    async def _notice_loss(self) -> None:
        async with self._lock:
            if not (backend := self._backend) or self.trouble.error:
                return
            if await attempt(backend.is_gone, what=f"looking for {backend}", timeout=_DEADLINE) is True:
                # All of it is in memory, so this is told only briefly.
                message = f"the state {backend} was deleted or overwritten, and is saved again"
                self.trouble.lost(message, seconds=2 * CHECK_SECONDS)
                self._saved = State()

    async def _read(self, backend: Backend) -> _Found:
        self.state = self._saved = State()
        if (data := await backend.read()) is None:
            return "none"
        try:
            found = read_state(data)
        except InputError as error:
            if self.read_only:
                log.warning("going on without the saved state", cause=str(error), state=str(backend))
            else:
                aside = await backend.set_aside(data)
                self.trouble.lost(f"the state {backend} cannot be used, as {error}. It is kept as {aside}; {_AFRESH}")
            return "damaged"
        self.state = self._saved = replace(found, version=VERSION)
        return "current" if found.version == VERSION else "older"

    def _report_missing(self, found: _Found | Failure) -> None:
        """The state and the history vouch for each other. With neither, this is a first start."""
        history = self.history
        has_published = found == "current" and CONFIG_FEED in self.state.feeds
        if found == "none" and history.newest:
            self.trouble.lost(f"the state {self._backend} is missing, though its history is there; {_AFRESH}")
        elif has_published and history.database.path and not history.newest and not any(self.conditions()):
            history.trouble.lost(f"the history {history.database.path} is missing, so earlier revisions are lost")


def _with_entry(table: dict[str, T], key: str, value: T) -> dict[str, T]:
    entries = {name: one for name, one in table.items() if name != key} | {key: value}
    for old in [name for name in entries if name.rpartition("/")[2].startswith(REQUEST_PREFIX)][:-MAX_REQUEST_ENTRIES]:
        del entries[old]
    return entries


class Memory:
    """One part of the state, holding anything that msgspec can write as JSON."""

    def __init__(self, store: StateStore, key: str, *, is_dry: bool = False) -> None:
        self._store, self._key = store, key
        # A dry run may read what the sink has remembered, but what it remembers itself is never saved.
        self._unsaved: dict[str, msgspec.Raw] | None = {} if is_dry else None

    def recall(self, shape: type[T]) -> T | None:
        """What was last remembered, if it has that shape. A sink's name may have passed to another engine."""
        stored = (self._unsaved or self._store.state.memories).get(self._key)
        try:
            return None if stored is None else msgspec.json.decode(stored, type=shape)
        except msgspec.DecodeError:
            return None

    def of_others(self, shape: type[T]) -> list[T]:
        """What the other parts of this kind remember in that shape."""
        kind = self._key.partition("/")[0]
        keys = [key for key in self._store.state.memories if key != self._key and key.partition("/")[0] == kind]
        return [found for key in keys if (found := Memory(self._store, key).recall(shape)) is not None]

    async def remember(self, value: object) -> None:
        self.note(value)
        if self._unsaved is None:
            await self._store.save()

    def note(self, value: object) -> None:
        """For what may wait a few seconds, until the next save."""
        encoded = msgspec.Raw(msgspec.json.encode(value))
        if self._unsaved is not None:
            self._unsaved[self._key] = encoded
        else:
            self._store.keep_memory(self._key, encoded)

    def part(self, kind: str) -> "Memory":
        """The part of that kind which has the same name."""
        return self._store.memory(kind, self._key.partition("/")[2], is_dry=self._unsaved is not None)
