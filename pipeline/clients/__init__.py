"""The ways out of the process, and the one place that keeps connections and caches for all components."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from typing import Any, TypeVar, cast

import anyio
from anyio.abc import TaskGroup, TaskStatus

T = TypeVar("T")


class Clients:
    """Opens each shared client on first use and keeps it until the process ends.

    One that was never opened by `open_clients` can still be given to constructors, as `validate` does.
    """

    def __init__(self, tasks: TaskGroup | None = None) -> None:
        self._tasks = tasks
        self._open: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, anyio.Lock] = {}
        self._lives: list[anyio.CancelScope] = []

    async def shared(self, opener: Callable[..., AbstractAsyncContextManager[T]], *arguments: Hashable) -> T:
        """The value of `opener(clients, *arguments)`, entered once. Its block may run background tasks."""
        key = (opener, *arguments)

        async def hold(task_status: TaskStatus[None]) -> None:
            with anyio.CancelScope() as life:
                async with opener(self, *arguments) as self._open[key]:
                    # It outlives a shutdown's cancellation, so that others can still clean up through it.
                    life.shield = True
                    self._lives.append(life)
                    task_status.started()
                    await anyio.sleep_forever()

        if key not in self._open:
            assert self._tasks, "clients are used only inside open_clients"
            async with self._locks.setdefault(key, anyio.Lock()):
                if key not in self._open:
                    await self._tasks.start(hold)
        return cast("T", self._open[key])

    def close(self) -> None:
        for life in reversed(self._lives):
            life.cancel()


@asynccontextmanager
async def open_clients() -> AsyncIterator[Clients]:
    async with anyio.create_task_group() as tasks:
        with closing(Clients(tasks)) as clients:
            yield clients
