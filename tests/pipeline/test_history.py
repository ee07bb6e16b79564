"""The history that a state ConfigMap has room for. Scenarios hold the rest."""

import random
import time

from pipeline.model.revision import Snapshot
from pipeline.model.topology import Node, Topology, Unplaced
from pipeline.state.history import History
from pipeline.state.record import Record


def snapshots(count):
    chance, made = random.Random(0), []
    for revision in range(1, count + 1):
        leaves = {f"n{number}": chance.choice(["a", "b", None]) for number in chance.sample(range(8), 6)}
        nodes = {name: Node(name, "", (leaf,), chance.choice([None, "d"])) for name, leaf in leaves.items() if leaf}
        unplaced = {name: Unplaced("unseen") for name, leaf in leaves.items() if not leaf}
        topology = Topology(nodes, unplaced, {"a": f"name{revision // 3}"}, revision % 2 == 0)
        made.append(
            Snapshot(
                revision, topology=topology, published=time.time() - (count - revision) * 3600, cause=f"c{revision}"
            )
        )
    return made


async def filled(history, made):
    for previous, snapshot in zip([None, *made], made, strict=False):
        history.add(Record.of(previous, snapshot))
    await history.flush()
    return history


def shown(snapshot):
    topology = snapshot.topology
    return (
        snapshot.revision,
        snapshot.cause,
        topology.nodes,
        topology.unplaced,
        topology.switch_names,
        topology.no_topology,
    )


async def test_a_dump_keeps_the_newest_that_fit():
    made, other = snapshots(20), History()
    dumped = (await filled(History(), made)).database.dump(1500)
    assert other.database.load(dumped)
    kept = [record.revision async for record in other.records(limit=20)]
    assert (len(dumped) <= 1500, 2 < len(kept) < 20, kept) == (True, True, list(range(20, 20 - len(kept), -1)))
    assert shown(await other.snapshot_at(kept[-1], made[-1])) == shown(made[kept[-1] - 1])
    assert (other.database.load(dumped[:100]), [one async for one in other.records(limit=20)]) == (False, [])
