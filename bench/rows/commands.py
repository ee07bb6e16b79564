"""One-off commands, as whole processes."""

import json
import sys
from collections.abc import Iterable, Sequence
from hashlib import sha256
from pathlib import Path
from statistics import median

from bench import workloads
from bench.figures import Figure, bounded, compared, count
from bench.programs import TOPOCAST, Finished, run
from bench.sizes import Size

# What Topograph needs on the full inputs: its time in yardsticks, and its peak in MB.
_TOPOGRAPH = {"capture": (0.38, 145), "tree": (2.2, 320), "block": (1.7, 315)}
# The start of the right output's SHA-256. Those for 100,000 nodes are of Topograph's own output.
# Blocks differ from that in their order, padding and sizes, so only their sorted lines with nodes count.
_RIGHT = {
    ("capture", 10_240): "c4eecfca4699",
    ("capture", 1_280): "cfe193d4ce2f",
    ("tree", 100_000): "0e867933e1cd134cc76f5d05637296156d1c0a9befae6f0d83b7a436dbff0dc1",
    ("block", 100_000): "bee80cd0a92b080ddf5971773342921ec04b7618098fba282ec04148e34d29af",
    ("tree", 720): "04f14899e68e",
    ("block", 720): "731bdc9c99b8",
}
_HEAVY = ("aiohttp", "kubernetes_asyncio")


def saved(path: Path, text: Iterable[str]) -> Path:
    """Replace the file in one step, as a server may be watching it."""
    draft = path.with_suffix(".new")
    draft.write_text("".join(text))
    return draft.replace(path)


async def capture(size: Size, folder: Path) -> list[Figure]:
    path = saved(folder / "fabric.txt", workloads.capture(size.capture_hosts))
    return await _against_topograph(size, path, "capture", size.capture_hosts, "tree", most=0.30)


async def check(size: Size, folder: Path) -> list[Figure]:
    path = saved(folder / "fabric.txt", workloads.capture(size.capture_hosts))
    table = saved(folder / "plan.csv", workloads.plan(size.capture_hosts))
    alone, name = [TOPOCAST, "check", path, "--json"], f"check, {size.capture_hosts:,} nodes"
    pairs = await _paired(folder, alone, [sys.executable, workloads.__file__, "yardstick", path], size.runs)
    figures = [
        compared(name, [(a.seconds, b.seconds) for a, b in pairs], "s", "yardstick", 0.6),
        bounded(f"{name}: peak", median(a.megabytes for a, _ in pairs), "MB", 250),
        count(f"{name}: problems in a sound fabric", len(json.loads(pairs[0][0].output)["problems"])),
    ]
    cables = len(table.read_text().splitlines()) - 1
    for form, plan in (("an NDT plan", table), ("a capture as its plan", path)):
        pairs = await _paired(folder, [*alone, "--plan", plan], alone, size.runs)
        figures += [
            compared(f"{name}, with {form}", [(a.seconds, b.seconds) for a, b in pairs], "s", "with no plan", 2),
            count(f"{name}, with {form}: cables matched", json.loads(pairs[0][0].output)["plan"]["matched"], cables),
        ]
    return figures


async def model(size: Size, folder: Path) -> list[Figure]:
    path = saved(folder / "model.yaml", workloads.model(size.model_nodes))
    return [
        *await _against_topograph(size, path, "tree", size.model_nodes, "tree", most=1.1),
        *await _against_topograph(size, path, "block", size.model_nodes, "block", most=0.85),
    ]


async def startup(size: Size, folder: Path) -> list[Figure]:
    path = saved(folder / "model.yaml", workloads.model(36))
    figures = []
    for name, arguments, modules in (
        ("--version", ["--version"], "click"),
        ("generate, 36 nodes", ["generate", path], "anyio, asyncio, click, msgspec, yaml"),
    ):
        pairs = await _paired(
            folder, [TOPOCAST, *arguments], [sys.executable, "-c", f"import {modules}"], size.runs * 3
        )
        imports = (await run(folder, TOPOCAST, *arguments, env={"PYTHONVERBOSE": "1"})).errors
        figures += [
            compared(name, [(a.seconds * 1000, b.seconds * 1000) for a, b in pairs], "ms", "only the imports", 1.5),
            count(f"{name}: HTTP and Kubernetes clients imported", sum(f"import '{m}'" in imports for m in _HEAVY)),
        ]
    return figures


async def _against_topograph(size: Size, path: Path, work: str, nodes: int, form: str, *, most: float) -> list[Figure]:
    yardstick = [sys.executable, workloads.__file__, "yardstick", path]
    pairs = await _paired(path.parent, [TOPOCAST, "generate", path, "--format", form], yardstick, size.runs * 3)
    yardsticks, megabytes = _TOPOGRAPH[work]
    name, right = f"{nodes:,} nodes to {form}", _RIGHT[work, nodes]
    return [
        compared(name, [(a.seconds, b.seconds) for a, b in pairs], "s", f"yardstick (Topograph: {yardsticks})", most),
        bounded(f"{name}: peak", median(a.megabytes for a, _ in pairs), "MB", megabytes),
        count(f"{name}: wrong outputs", sum(not _digest(a.output, form).startswith(right) for a, _ in pairs)),
    ]


def _digest(output: bytes, form: str) -> str:
    lines = (line for line in output.splitlines(keepends=True) if line.startswith(b"BlockName=") and b" " in line)
    return sha256(b"".join(sorted(lines)) if form == "block" else output).hexdigest()


async def _paired(
    folder: Path, ours: Sequence[object], baseline: Sequence[object], runs: int
) -> list[tuple[Finished, Finished]]:
    # The first run writes any missing bytecode and fills the page cache.
    await run(folder, *ours)
    return [(await run(folder, *ours), await run(folder, *baseline)) for _ in range(runs)]
