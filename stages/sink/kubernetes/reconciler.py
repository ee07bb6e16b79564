"""The one way in which a Kubernetes sink finds its writes: what is wanted, against what the watches show."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import anyio

from pipeline.mappings import Inputs
from stages.sink.kubernetes.writes import Write

W = TypeVar("W", bound=Write)

_NAMES_PER_TURN = 500


class Reconciler:
    """It is level-triggered: a plan needs no event, and holds every write that is due however many were missed.

    An object that was right stays right while its inputs stay the same, so only the others are looked at.
    """

    def __init__(self) -> None:
        self._inputs = Inputs()
        # The objects of the last plan's writes, which may have failed or never been made.
        self._unsettled: set[str] = set()

    async def plan(self, inputs: Inputs, writes_for: Callable[[list[str]], Iterable[W | None]]) -> list[W]:
        """`inputs` is all that the writes depend on, in tables by the objects' names, the live objects among them."""
        writes = []
        for count, write in enumerate(writes_for(sorted(self._unsettled | inputs.changed_since(self._inputs))), 1):
            if write:
                writes.append(write)
            if count % _NAMES_PER_TURN == 0:
                await anyio.lowlevel.checkpoint()
        self._inputs, self._unsettled = inputs, {write.name for write in writes}
        return writes
