"""`python -m bench.steps FOLDER RUNS`: what each stage and engine costs by itself on the inputs in FOLDER, as JSON."""

import cProfile
import gc
import json
import sys
import time
import tracemalloc
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from bench.cluster import SIX_SINKS
from pipeline import supervision
from pipeline.clients import Clients, open_clients
from pipeline.model.facet import FABRIC
from pipeline.model.topology import Topology
from pipeline.runtime.messages import Answer, Listing, Reading, Run, Scan, Scope
from pipeline.runtime.status import Board
from pipeline.state.store import StateStore
from pipeline.telemetry.tracing import SpanRef
from stages.diff import Differ
from stages.diff.guard import Rules
from stages.diff.journal import Journal
from stages.normalize.reading import reading_of
from topocast.config.loading import Config
from topocast.config.settings import Settings, SinkSettings
from topocast.feed.wiring import Wiring
from topocast.service.process import tune_interpreter

Step = Callable[[], Awaitable[object]]

_RUN = Run(1, SpanRef("0"))
_SCOPE = Scope("bench")
_TEXT_SINKS: list[dict[str, Any]] = [
    {"name": "slurm-tree", "engine": "slurm"},
    {"name": "slurm-block", "engine": "slurm", "params": {"plugin": "topology/block", "slurmVersion": "26.05"}},
    {"engine": "graph"},
]


async def _steps(folder: Path, clients: Clients) -> AsyncIterator[tuple[str, Step]]:
    wiring = Wiring(Config(Settings(), folder / "config.yaml"), clients, StateStore())
    for kind, name, params in (
        ("capture", "infiniband-file", {"path": "fabric.txt"}),
        ("model", "test", {"modelFileName": "model.yaml"}),
    ):
        discover = partial(wiring.provider(name, params, "", None).discover, None)
        yield f"discovery, {kind}", discover
        answer = Answer(1, await discover(), _SCOPE)
        yield f"normalize, {kind}", partial(_normalize, answer)
        yield f"diff, {kind}", partial(_diff, reading_of(answer), _with_a_move(reading_of(answer)))
    topology = await _diff(reading_of(answer))
    for sink in (*_TEXT_SINKS, *SIX_SINKS):
        yield (
            f"engine {sink.get('name', sink['engine'])}".replace("labels", "k8s"),
            partial(_plan, wiring, sink, topology),
        )


async def _normalize(answer: Answer) -> Reading:
    return reading_of(answer)


def _with_a_move(reading: Reading) -> Reading:
    fabric = (seen := reading.facets[FABRIC]).facet
    name, path = next(iter(fabric.values.items()))
    moved = replace(fabric, values={**fabric.values, name: ("new", *path[1:])})
    return replace(reading, started=2, facets={**reading.facets, FABRIC: replace(seen, facet=moved)})


async def _diff(*readings: Reading) -> Topology:
    """Publishes and saves a revision for each."""
    board = Board()
    differ = Differ(Rules(), board, Journal(StateStore(), "bench"))
    for reading in readings:
        await differ.judge(Scan(_RUN, Listing([_SCOPE]), {_SCOPE.provider: reading}))
    assert board.revision == len(readings), board.discovery.error
    return board.topology


async def _plan(wiring: Wiring, chosen: dict[str, Any], topology: Topology) -> None:
    """A new engine's first plan, against a target that holds nothing yet."""
    engine = wiring.sink(msgspec.convert(chosen, SinkSettings), "").engine
    engine.link({"labels": wiring.sink(SinkSettings("k8s"), "").engine})
    plan = await engine.plan(topology)
    assert plan.changes or not engine.targets()


async def _cost(step: Step, runs: int) -> tuple[list[float], int, int]:
    """CPU seconds of each run; the peak bytes and the function calls of one more. A first run fills the caches."""
    await step()
    seconds = []
    for _ in range(runs):
        gc.collect()
        started = time.process_time()
        await step()
        seconds.append(time.process_time() - started)
    tracemalloc.start()
    with cProfile.Profile(subcalls=False) as profile:
        await step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, sum(entry.callcount for entry in profile.getstats())


async def main(folder: Path, runs: int) -> None:
    tune_interpreter()
    # Calls are counted on one thread only.
    supervision._INLINE_NODES = sys.maxsize
    async with open_clients() as clients:
        costs = {name: await _cost(step, runs) async for name, step in _steps(folder, clients)}
    print(json.dumps(costs))


if __name__ == "__main__":
    anyio.run(main, Path(sys.argv[1]), int(sys.argv[2]))
