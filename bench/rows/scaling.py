"""Each stage and engine on ten times the nodes."""

import json
import sys
from pathlib import Path
from statistics import median

from msgspec import Struct

from bench import workloads
from bench.figures import Figure, compared, count
from bench.programs import MB, TOPOCAST, run
from bench.rows.commands import saved
from bench.sizes import Size
from bench.stand_in import standing_in

MOST_TIME, MOST_MEMORY = 12, 10


class _Cost(Struct, frozen=True):
    milliseconds: float
    megabytes: float
    # Unlike time, these do not depend on what fits in the processor's caches.
    calls: int | None = None


async def measure(size: Size, folder: Path) -> list[Figure]:
    tenths, wholes = [await _costs(size, folder, divisor) for divisor in (10, 1)]
    figures, steep = [], 0
    for name, whole in wholes.items():
        tenth = tenths[name]
        figures += [
            compared(f"{name}: time", [(whole.milliseconds, tenth.milliseconds)], "ms", "a tenth", MOST_TIME),
            compared(f"{name}: memory", [(whole.megabytes, tenth.megabytes)], "MB", "a tenth", MOST_MEMORY),
        ]
        if whole.calls and tenth.calls:
            figures.append(compared(f"{name}: calls", [(whole.calls, tenth.calls)], "", "a tenth", None))
            steep += whole.calls > MOST_TIME * tenth.calls
    return [*figures, count(f"steps that make over {MOST_TIME} times the calls", steep)]


async def _costs(size: Size, folder: Path, divisor: int) -> dict[str, _Cost]:
    inputs = {
        "capture": saved(folder / "fabric.txt", workloads.capture(size.capture_hosts // divisor)),
        "model": saved(folder / "model.yaml", workloads.model(size.model_nodes // divisor)),
    }
    costs = {}
    for kind, path in inputs.items():
        runs = [await run(folder, TOPOCAST, "generate", path) for _ in range(size.slow_runs)]
        costs[f"generate, {kind}"] = _Cost(median(r.seconds for r in runs) * 1000, median(r.megabytes for r in runs))
    async with standing_in(folder) as api:
        api.populate(size.model_nodes // divisor, bare=True)
        done = await run(folder, sys.executable, "-m", "bench.steps", folder, size.slow_runs, env=api.env)
    for name, (seconds, peak, calls) in json.loads(done.output).items():
        costs[name] = _Cost(median(seconds) * 1000, peak / MB, calls)
    return costs
