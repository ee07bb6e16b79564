"""What a long history costs: its size, the server's start, and a question about one node."""

import time
from pathlib import Path
from random import Random
from statistics import median

import anyio
import msgspec
from msgspec.structs import replace

from bench.figures import Figure, bounded, count
from bench.programs import MB, TOPOCAST, Server, run, serving, until
from bench.sizes import Size
from pipeline.model.revision import Snapshot
from pipeline.model.topology import DOMAIN_LABEL, Node, Topology
from pipeline.state.document import State
from pipeline.state.history import History
from pipeline.state.record import Record

_NODE = "gpu000007"


async def measure(size: Size, folder: Path) -> list[Figure]:
    """As many revisions as nodes. Each moves a node, and every twentieth a whole rack."""
    nodes, path = size.traced_nodes, folder / "long/state.json.history"
    expected = await _fill(path, nodes)
    megabytes = path.stat().st_size / MB
    config = {"provider": "test", "sinks": [{"engine": "graph", "params": {"topologyConfigPath": "graph.json"}}]}
    starts: dict[str, list[float]] = {"long": [], "none": []}
    for _ in range(size.runs):
        for name, times in starts.items():
            began = time.perf_counter()
            async with serving(folder, config | {"stateFile": str(folder / name / "state.json")}) as server:
                await server.settled(every=0.01)
                times.append(time.perf_counter() - began)
    async with serving(folder, config | {"stateFile": str(folder / "long/state.json")}) as server:
        await until(server.discoveries)
        replies = [await _reply_seconds(server) for _ in range(size.runs)]
        asked = (TOPOCAST, "history", "--node", _NODE, "--server", server.url)
        commands = [await run(folder, *asked) for _ in range(size.runs)]
    return [
        bounded(f"{nodes:,} revisions of {nodes:,} nodes", megabytes, "MB", 30),
        bounded("start-up, slower by", median(starts["long"]) - median(starts["none"]), "s", 0.3),
        bounded("GET /v1/history?node=", median(replies), "s", 0.3),
        bounded("history --node, the whole process", median(done.seconds for done in commands), "s", 0.3),
        count("revisions of that node", commands[0].output.count(b"  cause: "), expected),
    ]


async def _reply_seconds(server: Server) -> float:
    began = time.perf_counter()
    await server.call(f"/v1/history?node={_NODE}")
    return time.perf_counter() - began


def _node(number: int, rack: int) -> Node:
    path, domain = (f"leaf{rack // 2:04d}", f"spine{rack // 32:03d}", "core"), f"nvl{rack:04d}"
    return Node(f"i-{number:017x}", "local", path, domain, labels={DOMAIN_LABEL: domain})


async def _fill(path: Path, revisions: int) -> int:
    """Returns how many of them changed `_NODE`."""
    history, chance, changed = History(path), Random(0), 1
    nodes = {f"gpu{number:06d}": _node(number, number // 18) for number in range(revisions)}
    first = Snapshot(
        1, topology=Topology(nodes), published=time.time(), trace_id="0" * 32, cause="the pipeline started"
    )
    history.add(await anyio.to_thread.run_sync(Record.of, None, first))
    for revision in range(2, revisions + 1):
        start = chance.randrange(revisions - 18)
        moved = {
            f"gpu{n:06d}": _node(n, revisions + revision) for n in range(start, start + (1 if revision % 20 else 18))
        }
        # Only the nodes that differ go into a record, so the others need not be copied for it.
        before = replace(first, revision=revision - 1, topology=Topology({name: nodes[name] for name in moved}))
        history.add(Record.of(before, replace(first, revision=revision, topology=Topology(moved))))
        if revision % 100 == 0:
            await history.flush()
        nodes |= moved
        changed += _NODE in moved
    await history.flush()
    # A history without its state would need attention.
    path.with_suffix("").write_bytes(msgspec.json.encode(State()))
    return changed
