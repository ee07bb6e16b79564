"""What befalls the demo's cluster, and what its operator does."""

from collections.abc import Collection, Sequence

import anyio

from pipeline.model.hostlist import expand
from topocast.config.loading import load_config
from topocast.demo.cluster import RACKS, Cluster
from topocast.demo.narrator import Narrator
from topocast.service.service import Service

_MOVING_NODE = "gpu07"
_NOISY_NODE = "gpu25"
_CUT_OFF = "gpu[49-54]"


class Story:
    def __init__(self, cluster: Cluster, service: Service, narrator: Narrator, pause: float) -> None:
        self._cluster, self._service, self._narrator, self._pause = cluster, service, narrator, pause

    async def start(self) -> None:
        self._narrator.say("\ntopocast starts. It discovers the cluster, and adopts two hand-kept Slurm files.", "bold")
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

        await self._announce(f"The operator undoes the move: topocast rollback {before}")
        try:
            await self._service.control.roll_back(before)
        finally:
            # A rollback that a stop has cut short fails, which is no error of the demo.
            await anyio.lowlevel.checkpoint()
        self._narrator.tell()

        await self._announce(f"{_MOVING_NODE} is put back. Then: topocast thaw")
        cluster.racks = dict(cluster.home)
        await self._rescan(then_thaw=True)

        await self._announce(f"{_NOISY_NODE}'s cable starts to garble packets.")
        cluster.errors[_NOISY_NODE] = 212
        await self._rescan()

        await self._announce("A switch tray fails in rack 3, and its NVLink domain splits. The cable gets worse.")
        cluster.errors[_NOISY_NODE] += 3_999
        cluster.cut_off = set(expand(_CUT_OFF))
        await self._rescan()

        await self._announce("The switch tray and the cable are replaced.")
        cluster.errors, cluster.cut_off = {}, set()
        await self._rescan()

        await self._announce("Somebody sets blockSizes: [16] in the config, though a rack has 18 nodes.")
        await self._reload(block_sizes=[16])

        await self._announce("The setting is taken out again.")
        await self._reload()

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

    async def _reload(self, block_sizes: Sequence[int] = ()) -> None:
        runs = self._service.board.discovery.runs
        async with self._service.control.turn:
            self._service.reconfigure(load_config(self._cluster.write_config(block_sizes)))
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
            or (sink.state in ("failing", "held") and (sink.updated or 0) >= (board.discovery.updated or 0))
            # Someone may freeze the demo from outside, and its sinks then wait.
            or self._service.control.freezer.freeze
            for sink in board.sinks.values()
        )
