"""The same work with tracing on and off."""

from collections import Counter
from pathlib import Path

from bench import workloads
from bench.collector import collecting
from bench.figures import Figure, compared, count
from bench.programs import TOPOCAST, Server, run, serving
from bench.rows.commands import saved
from bench.sizes import Size

# Source, debounce, discovery, provider, normalize, diff and sink.
SPANS_PER_BATCH = 7


async def measure(size: Size, folder: Path) -> list[Figure]:
    small = saved(folder / "small.yaml", workloads.model(36))
    served = saved(folder / "served.yaml", workloads.model(size.traced_nodes))
    large = saved(folder / "large.yaml", workloads.model(size.model_nodes))
    config = {
        "provider": {"name": "test", "params": {"modelFileName": str(served)}},
        "engine": "slurm",
        "requestAggregationDelay": "1ms",
    }
    requests, batches, commands = size.runs * 2, [], []
    async with collecting() as (on, spans):
        # No two processes are quite equally fast, so each run has a new pair.
        for _ in range(size.runs):
            async with serving(folder, config, on) as traced, serving(folder, config) as plain:
                batches.append(await _cpu_per_request(traced, plain, requests))
        each_stage = Counter(span.name for span in spans)
        spans.clear()
        await run(folder, TOPOCAST, "generate", small, env=on)
        few = len(spans)
        for _ in range(size.runs):
            spans.clear()
            with_spans, without = [await run(folder, TOPOCAST, "generate", large, env=env) for env in (on, {})]
            commands.append((with_spans.seconds, without.seconds))
    return [
        compared(f"server, CPU per request on {size.traced_nodes:,} nodes", batches, "ms", "tracing off", 1.03),
        compared(f"generate, {size.model_nodes:,} nodes", commands, "s", "tracing off", 1.03),
        count("spans from the servers", each_stage.total(), SPANS_PER_BATCH * (requests + 1) * size.runs),
        count("spans for 36 nodes", few, SPANS_PER_BATCH),
        count(f"spans for {size.model_nodes:,} nodes", len(spans), SPANS_PER_BATCH),
    ]


async def _cpu_per_request(traced: Server, plain: Server, requests: int) -> tuple[float, float]:
    async def ask_both() -> None:
        for server in (traced, plain):
            code, body = await server.generate({}, every=0.05)
            if code != 200:
                raise RuntimeError(body.decode())

    await ask_both()
    before = traced.cpu_seconds(), plain.cpu_seconds()
    for _ in range(requests):
        await ask_both()
    return (traced.cpu_seconds() - before[0]) * 1000 / requests, (plain.cpu_seconds() - before[1]) * 1000 / requests
