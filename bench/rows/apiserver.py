"""The rows that run against the real kube-apiserver and etcd. Its audit log is what counts and times requests."""

import ssl
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import aiohttp
import anyio
import msgspec
import pytest

from bench import cluster as made
from bench.figures import Figure, Skipped, compared, count, percentile
from bench.programs import Server, serving, until
from bench.sizes import Size
from tests.rig.kubernetes import Cluster
from tests.rig.provision import outside_file
from tests.support.schedulers import USER_CRDS

CONCURRENCY = 16
TIMER = 0.1
_CRDS = ("nfd-api-crds", "kueue.x-k8s.io_topologies", "kai.scheduler_topologies", "topology.volcano.sh_hypernodes")


@contextmanager
def _real_cluster(nodes: int, crds: tuple[str, ...] = ()) -> Iterator[Any]:
    try:
        files = [outside_file(f"crds/{name}.yaml") for name in crds]
        cluster = Cluster()
    except pytest.skip.Exception as lacking:
        raise Skipped(str(lacking)) from None
    with cluster:
        cluster.apply(*files, *(USER_CRDS if crds else ()))
        cluster.create_nodes([made.node(number) for number in range(nodes)])
        yield cluster


async def label(size: Size, folder: Path) -> list[Figure]:
    config = {"provider": made.PROVIDER, "sinks": [made.LABELS]}
    whole, writing, patches = [], [], []
    with _real_cluster(size.kubernetes_nodes) as cluster:
        for turn in range(size.slow_runs):
            if turn:
                await _bare_loop(cluster, _edits(cluster, undo=True))
            mark, started = cluster.mark(), time.time()
            async with serving(folder, config, cluster.env) as server:
                await server.settled(every=0.25)
                await until(partial(_has_written, cluster, mark, size.kubernetes_nodes))
            writes = cluster.writes(mark)
            first, last = min(_seconds(write.time) for write in writes), _last_reply(cluster, mark)
            patches += [name for name, times in Counter(write.name for write in writes).items() if times == 1]
            same = _edits(cluster)
            await _bare_loop(cluster, _edits(cluster, undo=True))
            bare = await _bare_loop(cluster, same)
            whole.append((last - started, bare))
            writing.append((last - first, bare))
    name = f"label {size.kubernetes_nodes:,} Nodes"
    return [
        compared(f"{name}, first patch to last", writing, "s", "bare loop", 1.15),
        compared(f"{name}, from the start of the process", whole, "s", "bare loop", 1.15),
        count("Nodes patched exactly once, per run", len(patches) // size.slow_runs, size.kubernetes_nodes),
    ]


async def _has_written(cluster: Any, mark: int, writes: int) -> bool:
    """The audit log trails the replies."""
    return len(cluster.writes(mark)) >= writes


def _edits(cluster: Any, *, undo: bool = False) -> dict[str, bytes]:
    """For each Node, the patch that makes what topocast wrote on it, or that takes it off again."""
    patches = {}
    for metadata in (node["metadata"] for node in cluster.items("/api/v1/nodes")):
        [(mark, keys)] = metadata["annotations"].items()
        labels = {key: None if undo else metadata["labels"][key] for key in keys.split(",")}
        edits = {"uid": metadata["uid"], "labels": labels, "annotations": {mark: None if undo else keys}}
        patches[metadata["name"]] = msgspec.json.encode({"metadata": edits})
    return patches


async def _bare_loop(cluster: Any, patches: Mapping[str, bytes]) -> float:
    """Seconds to send ready-made patches and read the replies, with no list, no watch and no parsing."""
    headers = {
        "Authorization": f"Bearer {cluster.plane.tokens[cluster.new_user()]}",
        "Content-Type": "application/merge-patch+json",
    }
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.plane.certificate))
    queue = iter(patches.items())

    async def drain() -> None:
        for name, patch in queue:
            async with session.patch(f"{cluster.url}/api/v1/nodes/{name}", data=patch) as reply:
                await reply.read()

    async with aiohttp.ClientSession(connector=connector, headers=headers, raise_for_status=True) as session:
        started = time.perf_counter()
        async with anyio.create_task_group() as tasks:
            for _ in range(CONCURRENCY):
                tasks.start_soon(drain)
        return time.perf_counter() - started


async def change(size: Size, folder: Path) -> list[Figure]:
    config = {"provider": made.PROVIDER, "sinks": made.SIX_SINKS, "requestAggregationDelay": f"{TIMER}s"}
    numbers = range(size.kubernetes_nodes)
    with _real_cluster(len(numbers), _CRDS) as cluster:
        for namespace in ("nfd", "slurm"):
            cluster.create_namespace(namespace)
        cluster.each(partial(_start_slurmd, cluster), numbers)
        async with serving(folder, config, cluster.env | made.SINK_ENVIRONMENT) as server:
            await server.settled(every=0.5)
            await anyio.sleep(1)
            mark, runs = cluster.mark(), await server.discoveries()
            moves = [await _move(cluster, server, number) for number in Random(0).sample(numbers, size.changes)]
            runs = await server.discoveries() - runs
        written = Counter(write.resource for write in cluster.writes(mark))
        reads = cluster.audit(mark, verb=("list", "get"))
    needed = Counter({resource: writes * size.changes for resource, writes in made.WRITES_FOR_A_MOVE.items()})
    delays, one_patch = [delay for delay, _ in moves], median(patch for _, patch in moves)
    return [
        compared("timer to last target, p95", [(percentile(delays, 0.95), one_patch)], "ms", "one bare patch", 14),
        Figure("timer to last target, median", median(delays), "ms"),
        count("discoveries", runs, size.changes),
        count("lists and gets", len(reads)),
        count("needed writes made", (written & needed).total(), needed.total()),
        count("other writes", (written - needed).total()),
    ]


def _start_slurmd(cluster: Any, number: int) -> None:
    pod = made.slurmd_pod(number)
    cluster.request("POST", "/api/v1/namespaces/slurm/pods", pod)
    cluster.set_pod_ready(pod["metadata"]["name"], namespace="slurm")


async def _move(cluster: Any, server: Server, number: int) -> tuple[float, float]:
    """Milliseconds from sending a change to the last write's reply, less the timer; and for the change alone."""
    revision, mark, sent = await server.settled(), cluster.mark(), time.time()
    cluster.patch_node(made.name_of(number), {made.CLIQUE: made.clique_of(number, moved=True)})
    patched = time.time()
    # Asking for the status meanwhile would be part of what is measured.
    await anyio.sleep(1)
    await server.settled(revision + 1)
    await until(partial(_has_written, cluster, mark, made.WRITES_FOR_A_MOVE.total()))
    return (_last_reply(cluster, mark) - sent - TIMER) * 1000, (patched - sent) * 1000


def _last_reply(cluster: Any, mark: int) -> float:
    """When the API server finished the last of topocast's writes."""
    with cluster.plane.audit_log.open("rb") as log:
        log.seek(mark)
        lines = [line for line in log if line.startswith(b'{"kind":"Event"') and line.endswith(b"\n")]
    entries = (entry for entry in map(msgspec.json.decode, lines) if entry["user"].get("username") == cluster.user)
    return max(_seconds(entry["stageTimestamp"]) for entry in entries if entry["verb"] not in ("get", "list", "watch"))


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
