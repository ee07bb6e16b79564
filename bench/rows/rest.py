"""A leader with six sinks, while nothing but heartbeats happens."""

from pathlib import Path

import anyio

from bench.cluster import PROVIDER, SIX_SINKS
from bench.figures import Figure, bounded, count
from bench.programs import serving, ticks
from bench.sizes import Size
from bench.stand_in import NODES, standing_in


async def measure(size: Size, folder: Path) -> list[Figure]:
    config = {"provider": PROVIDER, "sinks": SIX_SINKS, "leaderElection": {"lease": "topocast"}}
    async with standing_in(folder) as api:
        api.populate(size.kubernetes_nodes)
        async with serving(folder, config, api.env) as server:
            await server.settled()
            await anyio.sleep(size.rest_seconds / 20)
            api.calls.clear()
            runs, cpu, started = await server.discoveries(), server.cpu_seconds(), anyio.current_time()
            async for beat in ticks(size.heartbeats_per_second):
                if beat >= size.heartbeats_per_second * size.rest_seconds:
                    break
                api.heartbeat()
            cpu, seconds = server.cpu_seconds() - cpu, anyio.current_time() - started
            megabytes, runs = server.megabytes(), await server.discoveries() - runs
    nodes = api.collections[NODES]
    others = [call for call in api.calls if call.verb != "watch" and call.resource != "leases"]
    return [
        Figure("heartbeats", beat / seconds, "a second"),
        Figure("one event", len(nodes.events_after(nodes.version - 1)) / 1000, "KB"),
        bounded("CPU", cpu / seconds * 100, "% of a core", 7),
        bounded("memory", megabytes, "MB", 230),
        count("discoveries", runs),
        count("requests other than watches and the lease", len(others)),
    ]
