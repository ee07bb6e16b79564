"""`capacity`, `spread` and `plan` on a large, busy cluster. The schedulers are stand-ins that answer from memory."""

import json
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

from bench import workloads
from bench.cluster import name_of, slurmd_pod
from bench.figures import Figure, bounded, count
from bench.programs import TOPOCAST, run
from bench.rows.commands import saved
from bench.sizes import Size
from bench.stand_in import standing_in
from pipeline.clients.kubernetes.stream import PAGE_SIZE
from pipeline.model.hostlist import compress

_JOB_NODES = 4
_NODE_LINE = (
    "NodeName={name} Arch=aarch64 CoresPerSocket=72  CPUAlloc=0 CPUEfctv=144 CPUTot=144 CPULoad=0.00 "
    "AvailableFeatures=gb200 ActiveFeatures=gb200 Gres=gpu:4(S:0-1) NodeAddr={name} NodeHostName={name} "
    "Version=26.05.5 OS=Linux 6.8.0 #1 SMP RealMemory=983040 AllocMem=0 FreeMem=900000 Sockets=2 Boards=1 "
    "State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A Partitions=all,gpu  "
    "BootTime=2026-01-01T00:00:00 SlurmdStartTime=2026-01-01T00:00:00 LastBusyTime=2026-01-01T00:00:00 "
    "ResumeAfterTime=None CfgTRES=cpu=144,mem=960G,billing=144,gres/gpu=4 AllocTRES= CurrentWatts=0 AveWatts=0\n"
)


async def measure(size: Size, folder: Path) -> list[Figure]:
    nodes = size.traced_nodes
    model, jobs = saved(folder / "model.yaml", workloads.model(nodes)), _jobs(nodes)
    env, log = _slurm(folder, nodes, jobs), folder / "calls"
    figures = await _commands(size, model, nodes, "slurm", env, lambda: len(log.read_text().split()), (1, 1))
    everything = [TOPOCAST, "spread", model, "--hosts", compress(map(name_of, range(nodes))), "--format", "hostfile"]
    figures += await _timed(size, folder, f"hostfile, {nodes:,} nodes", everything, env)
    figures += await _judging(size, folder, model, env)
    return figures + await _kubernetes(size, folder, nodes // 2) + await _kubernetes(size, folder, nodes)


def _jobs(nodes: int) -> list[list[int]]:
    """A fifth as many jobs as nodes, scattered at random. They leave a fifth of the nodes free."""
    busy = random.Random(nodes).sample(range(nodes), nodes // 5 * _JOB_NODES)
    return [busy[start : start + _JOB_NODES] for start in range(0, len(busy), _JOB_NODES)]


async def _commands(
    size: Size,
    model: Path,
    nodes: int,
    scheduler: str,
    env: Mapping[str, str],
    calls: Callable[[], int],
    most: tuple[int, int],
) -> list[Figure]:
    figures, jobs = [], len(_jobs(nodes))
    for command, expected in zip(("capacity", "spread"), most, strict=True):
        arguments, before = [TOPOCAST, command, model, "--scheduler", scheduler, "--json"], calls()
        report = json.loads((await run(model.parent, *arguments, env=env)).output)
        name = f"{command}, {scheduler}, {nodes:,} nodes, {jobs:,} jobs"
        found = report["total"]["free"] if command == "capacity" else len(report["jobs"])
        figures += [
            count(f"{name}: calls and pages", calls() - before, expected),
            count(f"{name}: miscounted", abs(found - (nodes - jobs * _JOB_NODES if command == "capacity" else jobs))),
        ]
        figures += await _timed(size, model.parent, name, arguments, env)
    return figures


async def _kubernetes(size: Size, folder: Path, nodes: int) -> list[Figure]:
    model, jobs = saved(folder / "model.yaml", workloads.model(nodes)), _jobs(nodes)
    async with standing_in(folder) as server:
        server.populate(nodes)
        container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "4"}}}
        for index, job in enumerate(jobs):
            for number in job:
                pod = slurmd_pod(number)
                pod["metadata"]["labels"], pod["spec"]["containers"] = {"job-name": f"job{index}"}, [container]
                server.collections["/api/v1/pods"].store(pod)
        node_pages, pod_pages = -(-nodes // PAGE_SIZE), -(-len(jobs) * _JOB_NODES // PAGE_SIZE)
        pages = (node_pages + pod_pages, pod_pages)
        return await _commands(size, model, nodes, "kubernetes", server.env, lambda: len(server.calls), pages)


async def _judging(size: Size, folder: Path, model: Path, env: Mapping[str, str]) -> list[Figure]:
    """The commands that place jobs. The plan is that of a setting which refuses some."""
    nodes, file = size.traced_nodes, folder / "topology.conf"
    text = (await run(folder, TOPOCAST, "generate", model, "--format", "block")).output.decode()
    file.write_text(text)
    blocks = (f"{name} BlockIndex=0 {hosts}\n" for name, hosts in re.findall(r"(?m)^(BlockName=\S+) ?(.*)", text))
    sizes = (f"AggregatedBlock=x BlockSize={one}\n" for one in text.rpartition("=")[2].strip().split(","))
    saved(folder / "scontrol-topology.txt", [*blocks, *sizes])
    everyone = compress(map(name_of, range(nodes)))
    saved(folder / "scontrol-partition.txt", [f"PartitionName=gpu Default=YES Nodes={everyone} State=UP\n"])
    params = {"plugin": "topology/block", "blockSizes": [16], "topologyConfigPath": str(file), "slurmVersion": "26.05"}
    config = {
        "provider": {"name": "test", "params": {"modelFileName": str(model)}},
        "stateFile": str(folder / "state.json"),
        "sinks": [{"engine": "slurm", "params": params}],
    }
    plan = [TOPOCAST, "plan", "-c", saved(folder / "config.yaml", [json.dumps(config)])]
    fit = [TOPOCAST, "capacity", model, "--scheduler", "slurm", "--fit", "72", "--json"]
    told, report = (await run(folder, *plan, env=env)).output, json.loads((await run(folder, *fit, env=env)).output)
    return [
        count("plan: refusals not told", int(b"would be refused" not in told)),
        count("capacity --fit: fits that the blocks rule out", len(report["fits"]) + ("gpu" not in report["waits"])),
        *await _timed(size, folder, f"plan with trial jobs, {nodes:,} nodes", plan, env),
        *await _timed(size, folder, f"capacity --fit, {nodes:,} nodes", fit, env),
    ]


async def _timed(
    size: Size, folder: Path, name: str, arguments: Sequence[object], env: Mapping[str, str]
) -> list[Figure]:
    started = time.process_time()
    runs = [await run(folder, *arguments, env=env) for _ in range(size.slow_runs)]
    # The stand-in for the API server runs in this process.
    serving = (time.process_time() - started) / len(runs)
    return [
        bounded(name, median(one.seconds for one in runs), "s", 1),
        Figure(f"{name}: CPU", median(one.cpu_seconds for one in runs), "s", serving, "the stand-in's"),
        bounded(f"{name}: peak", median(one.megabytes for one in runs), "MB", 150),
    ]


# squeue parts its cells with the mark that its format begins with.
_PRINT = {
    "scontrol": 'exec cat "$0-$2.txt"',
    "squeue": 'mark="${3#--format=}"; exec sed "s/|/${mark%%\\%*}/g" "$0.txt"',
}


def _slurm(folder: Path, nodes: int, jobs: Sequence[Sequence[int]]) -> dict[str, str]:
    busy = {number for job in jobs for number in job}
    answers = {
        "scontrol": (
            _NODE_LINE.format(name=name_of(number), state="ALLOCATED" if number in busy else "IDLE")
            for number in range(nodes)
        ),
        "squeue": (
            f"|{number}|{number}|RUNNING|ada|{compress(map(name_of, job))}|None|train|\n"
            for number, job in enumerate(jobs, 1)
        ),
    }
    calls = saved(folder / "calls", [])
    for program, lines in answers.items():
        saved(folder / ("scontrol-nodes.txt" if program == "scontrol" else f"{program}.txt"), lines)
        saved(folder / program, [f"#!/bin/sh\necho {program} >>'{calls}'\n{_PRINT[program]}\n"]).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
