"""The liveness probe and the lease, while a large model is rewired again and again."""

import time
from itertools import pairwise
from pathlib import Path

import anyio

from bench import workloads
from bench.figures import Figure, bounded, count, percentile
from bench.programs import Server, serving, ticks
from bench.rows.commands import saved
from bench.sizes import Size
from bench.stand_in import standing_in
from topocast.service.election import RENEW_SECONDS

PROBES_PER_SECOND = 50


class _Prober:
    """A probe does not wait for the one before it, so a stall counts for as long as it lasts."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.milliseconds: list[float] = []
        self.failures = 0

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            async for _ in ticks(PROBES_PER_SECOND):
                tasks.start_soon(self.probe)

    async def probe(self) -> None:
        started = time.perf_counter()
        code, _ = await self._server.call("/healthz")
        self.milliseconds.append((time.perf_counter() - started) * 1000)
        self.failures += code != 200


async def measure(size: Size, folder: Path) -> list[Figure]:
    text = "".join(workloads.model(size.model_nodes))
    path = saved(folder / "model.yaml", text)
    files = {"tree": "slurm", "graph": "graph"}
    config = {
        "provider": {"name": "test", "params": {"modelFileName": str(path)}},
        "sinks": [{"name": name, "engine": e, "params": {"topologyConfigPath": name}} for name, e in files.items()],
        "requestAggregationDelay": "10ms",
        "leaderElection": {"lease": "topocast"},
    }
    async with standing_in(folder) as api, serving(folder, config, api.env) as server:
        first = revision = await server.settled()
        idle, busy = _Prober(server), _Prober(server)
        for _ in range(100):
            await idle.probe()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(busy.run)
            for turn in range(size.runs):
                saved(path, [text.replace("nvl0000", f"moved{turn}")])
                revision = await server.settled(revision + 1, every=0.05)
            await busy.probe()
            tasks.cancel_scope.cancel()
        peak = server.megabytes("VmHWM")
        renewals = [call.time for call in api.calls if call.resource == "leases" and call.verb != "get"]
        gap = max(later - earlier for earlier, later in pairwise([*renewals, time.time()]))
    at_rest = percentile(idle.milliseconds, 0.99), "at rest"
    return [
        bounded(
            f"/healthz with {size.model_nodes:,} nodes, p99", percentile(busy.milliseconds, 0.99), "ms", 100, at_rest
        ),
        Figure("/healthz, slowest", max(busy.milliseconds), "ms"),
        bounded("longest time between lease renewals", gap, "s", RENEW_SECONDS + 1, (RENEW_SECONDS, "their interval")),
        Figure("peak", peak, "MB"),
        count("revisions", revision - first, size.runs),
        count("failed probes", busy.failures),
    ]
