"""One writer for each target, among requests. The config's sinks own theirs outright."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

import anyio

from stages.sink import Sink

_REMEMBERED_WRITES = 1024


class _Turn:
    """anyio's lock cannot be weakly referenced."""

    def __init__(self) -> None:
        self.lock = anyio.Lock()


class Writers:
    def __init__(self) -> None:
        self._turns: WeakValueDictionary[str, _Turn] = WeakValueDictionary()
        self._newest: dict[str, int] = {}

    @asynccontextmanager
    async def turn(self, sink: Sink, started: int) -> AsyncIterator[bool]:
        """Hold the sink's targets. Yields false if they have had a discovery that began after `started`."""
        names = sorted({target.name for target in sink.engine.targets()})
        turns = [self._turns.setdefault(name, _Turn()) for name in names]
        async with AsyncExitStack() as held:
            for turn in turns:
                await held.enter_async_context(turn.lock)
            if names:
                self._newest[sink.name] = max(self._newest.pop(sink.name, 0), started)
                if len(self._newest) > _REMEMBERED_WRITES:
                    del self._newest[next(iter(self._newest))]
            yield not names or self._newest[sink.name] == started
