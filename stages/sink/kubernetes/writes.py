"""Many writes at once, of which any may be refused without holding up the rest."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import groupby
from random import sample

import anyio

from pipeline.clients import Clients
from pipeline.errors import TopocastError, UpstreamError
from pipeline.runtime.components import Change
from pipeline.text import some

CONCURRENCY = 16
# So many failures in a row have one cause, such as a missing permission, and thousands more would only load the server.
GIVE_UP_AFTER = 100


class Write(Change, frozen=True, kw_only=True):
    # Of the object that it writes.
    name: str = ""
    # Writes of a higher step start when all those of lower steps have been tried.
    step: int = 0
    # The targets of earlier writes without which this one must not be made.
    needs: frozenset[str] = frozenset()

    @abstractmethod
    async def make(self, clients: Clients) -> None: ...


async def write_all(clients: Clients, writes: Sequence[Write]) -> None:
    """Make every write that can be made, then raise an error that names those which could not."""
    run = _Run(clients)
    for _, group in groupby(sorted(writes, key=lambda write: write.step), key=lambda write: write.step):
        step = list(group)
        # In a fixed order, the same refused writes could use up every attempt.
        queue = sample(step, len(step))
        async with anyio.create_task_group() as tasks:
            for _ in range(min(CONCURRENCY, len(queue))):
                tasks.start_soon(run.drain, queue)
    if run.errors:
        failed = sorted(run.errors)
        first = run.errors[failed[0]]
        if len(writes) == 1:
            raise first
        summary = f"{len(writes) - run.made:,} of {len(writes):,} writes were not made; refused: {some(failed, 20)}"
        raise UpstreamError(f"{summary}. {first}", status=first.status)


class _Run:
    def __init__(self, clients: Clients) -> None:
        self.made = 0
        self.errors: dict[str, TopocastError] = {}
        self._clients, self._failures_in_a_row = clients, 0
        self._skipped: set[str] = set()

    async def drain(self, queue: list[Write]) -> None:
        while queue and self._failures_in_a_row < GIVE_UP_AFTER:
            write = queue.pop()
            if any(target in self.errors or target in self._skipped for target in write.needs):
                self._skipped.add(write.target)
                continue
            try:
                await write.make(self._clients)
            except TopocastError as error:
                self.errors[write.target] = error
                self._failures_in_a_row += 1
            else:
                self.made += 1
                self._failures_in_a_row = 0
