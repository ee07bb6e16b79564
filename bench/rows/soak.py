"""Many HTTP clients and a storm of Node changes, for long enough to show a leak."""

import math
import signal
import sys
import time
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import median

import aiohttp
import anyio

from bench import cluster as made
from bench.collector import collecting
from bench.figures import Figure, bounded, compared, count
from bench.programs import Server, serving, ticks, until
from bench.sizes import Size
from bench.stand_in import NODES, StandIn, standing_in

TIMER, MAX_DELAY = 0.5, 2.0
# A trigger is timed when it is sent. This allows for its way to the debounce stage, and for the timer's lateness.
DELIVERY_SECONDS = 0.1
ANSWER_SECONDS = 60
SAMPLES = 600
_READS = ("/v1/status", "/healthz", "/metrics", "/readyz")


class _Load:
    def __init__(self, size: Size, api: StandIn, server: Server) -> None:
        self._size, self._api, self._server = size, api, server
        self._end = anyio.current_time() + size.soak_seconds
        # When each was sent, in seconds since the epoch.
        self.triggers: list[float] = []
        self.requests = self.lost = self.events = 0
        self.megabytes: list[float] = []
        self.descriptors: list[int] = []

    async def client(self, number: int) -> None:
        """Each request asks for a topology of its own name, so that another's answer cannot pass for it."""
        chance = Random(number)
        while anyio.current_time() < self._end:
            self.requests += 1
            name, node = f"request-{self.requests}", made.name_of(chance.randrange(self._size.kubernetes_nodes))
            params = {"slurmVersion": "26.05", "topologies": {name: {"plugin": "topology/tree", "nodes": [node]}}}
            self.triggers.append(time.time())
            try:
                with anyio.fail_after(ANSWER_SECONDS):
                    code, body = await self._server.generate({"engine": {"name": "slurm", "params": params}}, every=0.2)
                    read, _ = await self._server.call(chance.choice(_READS))
                self.lost += (
                    (code, read) != (200, 200) or f" {name}\n".encode() not in body or node.encode() not in body
                )
            except (aiohttp.ClientError, TimeoutError):
                self.lost += 1

    async def churn(self) -> None:
        """Every event is a real change, which needs a discovery and a patch."""
        nodes = self._size.kubernetes_nodes
        async for event in ticks(self._size.soak_events_per_second):
            if anyio.current_time() >= self._end:
                return
            lap, number = divmod(event, nodes)
            labels = {made.CLIQUE: made.clique_of(number, moved=lap % 2 == 0)}
            self.triggers.append(time.time())
            self._api.patch(NODES, made.name_of(number), {"metadata": {"labels": labels}})
            self.events += 1

    async def sample(self) -> None:
        async for _ in ticks(SAMPLES / self._size.soak_seconds):
            if anyio.current_time() >= self._end:
                return
            self.megabytes.append(self._server.megabytes())
            self.descriptors.append(self._server.descriptors())
            self._server.process.send_signal(signal.SIGUSR1)


async def measure(size: Size, folder: Path) -> list[Figure]:
    config = {
        "provider": made.PROVIDER,
        "sinks": [made.LABELS],
        "requestAggregationDelay": f"{TIMER}s",
        "maxAggregationDelay": f"{MAX_DELAY}s",
    }
    async with standing_in(folder) as api, collecting() as (traced, spans):
        api.populate(size.kubernetes_nodes)
        async with serving(folder, config, api.env | traced, [sys.executable, "-m", "bench.census"]) as server:
            await server.settled()
            load, cpu = _Load(size, api, server), server.cpu_seconds()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(load.churn)
                tasks.start_soon(load.sample)
                for number in range(size.soak_clients):
                    tasks.start_soon(load.client, number)
            cpu = server.cpu_seconds() - cpu
            with anyio.move_on_after(ANSWER_SECONDS):
                await until(lambda: _is_labelled(api), every=0.2)
            census = server.logged("census")
    starts = [*sorted(span.start for span in spans if span.name == "topocast.discovery"), math.inf]
    waits = [starts[bisect_left(starts, sent)] - sent for sent in load.triggers]
    longest = max(filter(math.isfinite, waits))
    return [
        Figure("requests", load.requests),
        Figure("Node changes", load.events / size.soak_seconds, "a second"),
        Figure("discoveries", len(starts) - 1),
        Figure("CPU", cpu / size.soak_seconds * 100, "% of a core"),
        count("requests lost or answered wrongly", load.lost),
        count("triggers with no discovery after them", waits.count(math.inf)),
        count("Nodes labelled wrongly at the end", _mislabelled(api)),
        bounded("trigger to discovery, longest", longest, "s", MAX_DELAY + DELIVERY_SECONDS, (MAX_DELAY, "the bound")),
        _growth("memory", load.megabytes, "MB"),
        *(_growth(name, [line[name] for line in census], "") for name in ("objects", "tasks")),
        _growth("descriptors", load.descriptors, ""),
    ]


def _mislabelled(api: StandIn) -> int:
    labels = (node["metadata"]["labels"] for node in api.collections[NODES].objects.values())
    return sum(own.get(made.DOMAIN) != own[made.CLIQUE] for own in labels)


async def _is_labelled(api: StandIn) -> bool:
    return not _mislabelled(api)


def _growth(name: str, samples: Sequence[float], unit: str) -> Figure:
    """The first fifth is the warm-up."""
    fifth = max(len(samples) // 5, 1)
    pair = median(samples[-fifth:]), median(samples[fifth : 2 * fifth])
    return compared(f"{name}, last fifth", [pair], unit, "second fifth", 1.05)
