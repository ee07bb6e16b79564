"""An operator's stop on new revisions and on every write. It is saved, so it outlasts a restart and a failover."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import Failure
from pipeline.runtime.state import Memory
from pipeline.text import clock_time

# How long a freeze waits for writes that cannot be cut short, such as a reconfigure.
_DRAIN_SECONDS = 20.0


class Freeze(Struct, frozen=True, rename="camel"):
    """Times are seconds since the epoch."""

    since: float
    until: float | None = None
    why: str = ""
    # How many requests it has refused.
    refused: int = 0
    # The revision of a rollback, which each sink may write once, and the sinks that have.
    rollback: int = 0
    rolled_back: frozenset[str] = frozenset()

    def __str__(self) -> str:
        until = clock_time(self.until) if self.until else "it is thawed"
        return f"writing is frozen until {until}" + (f": {self.why}" if self.why else "")


class Freezer:
    def __init__(self, memory: Memory | None = None) -> None:
        self._memory = memory
        self.freeze = memory.recall(Freeze) if memory else None
        # The writes under way, and whether each may be cut short.
        self._writes: dict[anyio.CancelScope, bool] = {}

    def allows(self, sink: str, revision: int) -> bool:
        return not self.freeze or (0 < revision == self.freeze.rollback and sink not in self.freeze.rolled_back)

    @contextmanager
    def writing(self, *, can_stop: bool) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._writes[scope] = can_stop
            try:
                yield scope
            finally:
                del self._writes[scope]

    async def start(self, *, seconds: float | None = None, why: str = "") -> Freeze:
        """Returns once no write is under way. A second freeze replaces the time and the reason of the first."""
        now = time.time()
        freeze = replace(self.freeze or Freeze(now), until=now + seconds if seconds else None, why=why, rollback=0)
        self.freeze, writes = freeze, list(self._writes.items())
        for scope, can_stop in writes:
            if can_stop:
                scope.cancel()
        await self._set(freeze)
        with anyio.move_on_after(_DRAIN_SECONDS):
            while any(scope in self._writes for scope, _ in writes):  # noqa: ASYNC110
                await anyio.sleep(0.05)
        return freeze

    async def end(self) -> Freeze | None:
        ended = self.freeze
        await self._set(None)
        return ended

    async def exempt(self, revision: int) -> None:
        if self.freeze:
            await self._set(replace(self.freeze, rollback=revision, rolled_back=frozenset()))

    async def note_written(self, sink: str, revision: int) -> None:
        if self.freeze and self.allows(sink, revision):
            await self._set(replace(self.freeze, rolled_back=self.freeze.rolled_back | {sink}))

    async def refusal(self) -> Failure | None:
        """What a request that would write is answered with, if writing is frozen."""
        if not (freeze := self.freeze):
            return None
        await self._set(replace(freeze, refused=freeze.refused + 1))
        return Failure(f"{freeze}; send the request again after topocast thaw", 409)

    async def _set(self, freeze: Freeze | None) -> None:
        self.freeze = freeze
        if self._memory:
            with anyio.CancelScope(shield=True):
                await self._memory.remember(freeze)
