"""Each stage and engine on ten times the nodes."""

import json
import sys
from pathlib import Path
from statistics import median

from bench import workloads
from bench.figures import Figure, compared
from bench.programs import MB, run
from bench.rows.commands import saved
from bench.sizes import Size
from bench.stand_in import standing_in


async def measure(size: Size, folder: Path) -> list[Figure]:
    tenth, whole = [await _costs(size, folder, divisor) for divisor in (10, 1)]
    figures = []
    for name, (seconds, megabytes) in whole.items():
        figures += [
            compared(f"{name}: CPU", [(seconds * 1000, tenth[name][0] * 1000)], "ms", "a tenth", 12),
            compared(f"{name}: memory", [(megabytes, tenth[name][1])], "MB", "a tenth", 10),
        ]
    return figures


async def _costs(size: Size, folder: Path, divisor: int) -> dict[str, tuple[float, float]]:
    saved(folder / "fabric.txt", workloads.capture(size.capture_hosts // divisor))
    saved(folder / "model.yaml", workloads.model(size.model_nodes // divisor))
    async with standing_in(folder) as api:
        api.populate(size.model_nodes // divisor, bare=True)
        done = await run(folder, sys.executable, "-m", "bench.steps", folder, size.slow_runs * 2 - 1, env=api.env)
    return {name: (median(seconds), peak / MB) for name, (seconds, peak) in json.loads(done.output).items()}
