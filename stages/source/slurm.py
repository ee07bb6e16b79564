"""Polls Slurm for nodes that come, go, change address or partition, or leave or return to service."""

from collections.abc import Callable

import anyio

from pipeline.clients.slurm import show_nodes
from pipeline.formats.duration import Duration
from pipeline.runtime.components import Source
from pipeline.text import some
from stages.source.interval import IntervalParams

# On a large or busy controller, at most a twentieth of the time goes to our polls.
_REST_FACTOR = 19
_LONGEST_REST = 300.0


class SlurmSourceParams(IntervalParams, frozen=True):
    every: Duration = Duration(10)


class SlurmSource(Source[SlurmSourceParams]):
    async def watch(self, notify: Callable[[str], None]) -> None:
        before = None
        while True:
            started = anyio.current_time()
            nodes = await show_nodes()
            if before is not None and nodes != before:
                changed = sorted({name for name, _ in nodes.items() ^ before.items()})
                notify(f"Slurm nodes changed: {some(changed)}")
            before = nodes
            took = anyio.current_time() - started
            await anyio.sleep(max(self.params.every, min(took * _REST_FACTOR, _LONGEST_REST)))
