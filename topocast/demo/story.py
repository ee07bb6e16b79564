"""What befalls the demo's cluster, and what its operator does."""

import shutil
from collections.abc import Collection

import anyio

from topocast.demo.cluster import OUTPUTS, RACKS, Cluster
from topocast.demo.narrator import Narrator
from topocast.service.service import Service

_MOVING_NODE = "gpu07"
_SLOW_NODE = "gpu25"


class Story:
    def __init__(self, cluster: Cluster, service: Service, narrator: Narrator, pause: float) -> None:
        self._cluster, self._service, self._narrator, self._pause = cluster, service, narrator, pause

    async def start(self) -> None:
        self._narrator.say("\ntopocast starts. It discovers the cluster, and adopts a hand-kept tree file.", "bold")
        await self._settle(after_runs=0)
        self._narrator.tell()

    async def move_a_node(self) -> None:
        await self._announce(f"{_MOVING_NODE} is moved from rack 1 to rack 2.")
        self._cluster.racks[_MOVING_NODE] = 2
        await self._rescan()

    async def play(self) -> None:
        """Every event once. The cluster ends as it began."""
        cluster, before = self._cluster, self._service.board.revision
        await self.move_a_node()

        await self._announce(f"{_SLOW_NODE}'s cable goes bad, and its link drops to half its width.")
        cluster.slow.add(_SLOW_NODE)
        await self._rescan()

        await self._announce(f"The operator undoes the move of {_MOVING_NODE}: topocast rollback {before}")
        await self._service.control.roll_back(before)
        self._narrator.tell()

        await self._announce(f"{_MOVING_NODE} is put back and the cable is replaced. Then: topocast thaw")
        cluster.racks, cluster.slow = dict(cluster.home), set()
        await self._rescan(then_thaw=True)

        await self._announce(f"The graph sink loses its folder, and {_MOVING_NODE} is moved to rack 3.")
        graph_folder = (cluster.folder / OUTPUTS["graph"]).parent
        shutil.rmtree(graph_folder)
        cluster.racks[_MOVING_NODE] = 3
        await self._rescan()

        await self._announce(f"The folder is back, and so is {_MOVING_NODE}.")
        graph_folder.mkdir()
        cluster.racks = dict(cluster.home)
        await self._rescan()

        await self._announce("A bad scan misses the nodes of two whole racks.")
        await self._rescan(seen=RACKS[:2])

        await self._announce("The next scan sees them again.")
        await self._rescan()

    async def _announce(self, event: str) -> None:
        await anyio.sleep(self._pause)
        self._narrator.say(f"\n{event}", "bold")

    async def _rescan(self, seen: Collection[int] = RACKS, *, then_thaw: bool = False) -> None:
        runs = self._service.board.discovery.runs
        self._cluster.scan(seen)
        await self._settle(after_runs=runs)
        if then_thaw:
            await self._service.control.thaw()
            await self._settle(after_runs=runs)
        self._narrator.tell()

    async def _settle(self, *, after_runs: int) -> None:
        """Wait for a further discovery, and for every sink to have acted on it."""
        board = self._service.board
        with board.updates.subscribe() as updates:
            while board.discovery.runs <= after_runs or not self._sinks_have_acted():
                await updates.receive()

    def _sinks_have_acted(self) -> bool:
        board = self._service.board
        return all(
            sink.revision == board.revision
            or (sink.state == "failing" and (sink.updated or 0) >= (board.discovery.updated or 0))
            # Someone may freeze the demo from outside, and its sinks then wait.
            or self._service.control.freezer.freeze
            for sink in board.sinks.values()
        )
