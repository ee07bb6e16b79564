"""An operator's stop on new revisions and on every write. It is saved, so it outlasts a restart and a failover."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import anyio
from msgspec.structs import replace

from pipeline.conditions import THAW, Condition
from pipeline.errors import Failure
from pipeline.state.document import Freeze
from pipeline.state.store import StateStore
from pipeline.text import one_line

# How long a freeze waits for writes that cannot be cut short, such as a reconfigure.
_DRAIN_SECONDS = 20.0
_TARGETS_KEPT = 10


class Freezer:
    def __init__(self, store: StateStore | None = None) -> None:
        self._store = store or StateStore()
        # The writes under way, and whether each may be cut short.
        self._writes: dict[anyio.CancelScope, bool] = {}

    @property
    def freeze(self) -> Freeze | None:
        return self._store.state.freeze

    def conditions(self) -> Iterator[Condition]:
        if freeze := self.freeze:
            yield Condition("frozen", "", one_line(str(freeze)), THAW, freeze.since)

    def allows(self, sink: str, revision: int) -> bool:
        if not (freeze := self.freeze):
            return True
        return freeze.rolled_back is not None and 0 < revision == freeze.rollback and sink not in freeze.rolled_back

    @contextmanager
    def writing(self, *, can_stop: bool) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._writes[scope] = can_stop
            try:
                yield scope
            finally:
                del self._writes[scope]

    async def start(self, *, seconds: float | None = None, why: str = "") -> Freeze:
        """Returns once no write is under way.

        A second freeze replaces the time and the reason of the first. But only a thaw ends a rollback's, since that
        publishes what the operator has undone.
        """
        now, writes = time.time(), list(self._writes.items())
        freeze = self.freeze or Freeze(now)
        until = now + seconds if seconds and not freeze.rollback else None
        self.set(freeze := replace(freeze, until=until, why=why, rolled_back=None))
        for scope, can_stop in writes:
            if can_stop:
                scope.cancel()
        await self._save()
        with anyio.move_on_after(_DRAIN_SECONDS):
            while any(scope in self._writes for scope, _ in writes):  # noqa: ASYNC110
                await anyio.sleep(0.05)
        return freeze

    def keep_rollback(self, revision: int, why: str) -> None:
        """Let each sink write that revision once."""
        freeze = self.freeze or Freeze(time.time())
        self.set(replace(freeze, until=None, why=why, rollback=revision, rolled_back=frozenset()))

    async def note_written(self, sink: str, revision: int) -> None:
        if self.freeze and self.allows(sink, revision):
            self.set(replace(self.freeze, rolled_back=frozenset({sink}).union(self.freeze.rolled_back or ())))
            await self._save()

    async def refusal(self, targets: Iterable[str]) -> Failure | None:
        """What a request that would write these targets is answered with, if writing is frozen."""
        if not (freeze := self.freeze):
            return None
        refused = tuple(dict.fromkeys((*freeze.refused_targets, *(name[:200] for name in targets))))
        self.set(replace(freeze, refused=freeze.refused + 1, refused_targets=refused[-_TARGETS_KEPT:]))
        await self._save()
        return Failure(f"{freeze}; send the request again after topocast thaw", 409)

    def set(self, freeze: Freeze | None) -> None:
        """It is saved with whatever is saved next."""
        self._store.state = replace(self._store.state, freeze=freeze)

    async def _save(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._store.save()
