"""A periodic rescan, which is what notices recabling."""

from collections.abc import Callable

import anyio

from pipeline.errors import InputError
from pipeline.formats.duration import Duration
from pipeline.formats.params import Params
from pipeline.runtime.components import Source


class IntervalParams(Params, frozen=True):
    every: Duration = Duration(600)

    def __post_init__(self) -> None:
        if self.every < 0.01:
            raise InputError("every must be at least 10ms")


class IntervalSource(Source[IntervalParams]):
    async def watch(self, notify: Callable[[str], None]) -> None:
        while True:
            await anyio.sleep(self.params.every)
            notify("periodic rescan")
