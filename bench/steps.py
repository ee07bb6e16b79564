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
from pipeline.model.topology import Topology
from pipeline.runtime.fanout import Fanout
from pipeline.runtime.messages import Acceptance, Candidate, Observation, Outcome, Run
from pipeline.runtime.state import StateStore
from pipeline.runtime.status import Board
from pipeline.telemetry.tracing import SpanRef
from stages.diff import Differ
from stages.normalize import candidate_of
from topocast.config.loading import Config
from topocast.config.settings import Settings, SinkSettings
from topocast.feed.wiring import Wiring
from topocast.service.process import tune_interpreter

Step = Callable[[], Awaitable[object]]

_RUN = Run(1, SpanRef("0"))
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
        observation = Observation(_RUN, await discover())
        yield f"normalize, {kind}", partial(_normalize, observation)
        yield f"diff, {kind}", partial(_diff, candidate_of(observation), _with_a_move(candidate_of(observation)))
    topology = candidate_of(observation).topology
    assert isinstance(topology, Topology)
    for sink in (*_TEXT_SINKS, *SIX_SINKS):
        yield (
            f"engine {sink.get('name', sink['engine'])}".replace("labels", "k8s"),
            partial(_plan, wiring, sink, topology),
        )


async def _normalize(observation: Observation) -> Candidate:
    return candidate_of(observation)


def _with_a_move(candidate: Candidate) -> Candidate:
    topology = candidate.topology
    assert isinstance(topology, Topology)
    name, node = next(iter(topology.nodes.items()))
    return replace(candidate, topology=replace(topology, nodes={**topology.nodes, name: replace(node, domain="new")}))


async def _diff(*candidates: Candidate) -> None:
    """Publishes and saves a revision for each."""
    board = Board()
    differ = Differ(max_loss=0.25, board=board)
    differ.remember_in(StateStore().memory("feed", "bench"))
    outbox, inbox = anyio.create_memory_object_stream[Candidate | Acceptance](len(candidates))
    with outbox:
        for candidate in candidates:
            outbox.send_nowait(candidate)
    await differ.run(inbox, Fanout[Outcome]())
    assert board.revision == len(candidates), board.discovery.error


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
