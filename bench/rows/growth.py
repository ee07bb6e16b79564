"""One change reaches six sinks, in a cluster and in one four times its size. Only the stand-in can hold that many."""

import time
from collections import Counter
from pathlib import Path
from random import Random
from statistics import median

import anyio
from msgspec import Struct

from bench import cluster as made
from bench.figures import Figure, compared, count, percentile
from bench.programs import serving
from bench.sizes import Size
from bench.stand_in import NODES, standing_in

TIMER = 0.1
FACTOR = 4


class _Run(Struct, frozen=True):
    # In milliseconds, for each change.
    delays: list[float]
    cpu: float
    wrong_writes: int


async def measure(size: Size, folder: Path) -> list[Figure]:
    nodes = size.kubernetes_nodes
    small, large = [await _run(number, size.changes, folder / str(number)) for number in (nodes, FACTOR * nodes)]
    name, against = f"among {FACTOR * nodes:,} Nodes", f"among {nodes:,}"
    slowest = percentile(large.delays, 0.95), percentile(small.delays, 0.95)
    return [
        compared(f"timer to last target {name}, p95", [slowest], "ms", against, 2),
        compared(
            f"timer to last target {name}, median", [(median(large.delays), median(small.delays))], "ms", against, None
        ),
        compared(f"CPU for a change {name}", [(large.cpu, small.cpu or 1)], "ms", against, None),
        count("writes that were missing or needless", small.wrong_writes + large.wrong_writes),
    ]


async def _run(nodes: int, changes: int, folder: Path) -> _Run:
    await anyio.Path(folder).mkdir()
    config = {"provider": made.PROVIDER, "sinks": made.SIX_SINKS, "requestAggregationDelay": f"{TIMER}s"}
    delays, wrong = [], 0
    async with standing_in(folder) as api:
        api.populate(nodes)
        async with serving(folder, config, api.env) as server:
            await server.settled(every=0.5)
            await anyio.sleep(1)
            cpu = server.cpu_seconds()
            for number in Random(0).sample(range(nodes), changes):
                revision = await server.settled()
                api.calls.clear()
                sent, labels = time.time(), {made.CLIQUE: made.clique_of(number, moved=True)}
                api.patch(NODES, made.name_of(number), {"metadata": {"labels": labels}})
                # Asking for the status meanwhile would be part of what is measured.
                await anyio.sleep(0.5)
                await server.settled(revision + 1)
                writes = [call for call in api.calls if call.verb != "watch"]
                delays.append((max(call.time for call in writes) - sent - TIMER) * 1000)
                written = Counter(call.resource for call in writes)
                wrong += (written - made.WRITES_FOR_A_MOVE).total() + (made.WRITES_FOR_A_MOVE - written).total()
            return _Run(delays, (server.cpu_seconds() - cpu) / changes * 1000, wrong)
