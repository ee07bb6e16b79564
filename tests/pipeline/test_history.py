import random
import time

import pytest

from pipeline.errors import TopocastError
from pipeline.model.topology import Node, Topology, Unplaced
from pipeline.runtime.history import History, Record
from pipeline.runtime.messages import Snapshot


def snapshots(count):
    chance, made = random.Random(0), []
    for revision in range(1, count + 1):
        leaves = {f"n{number}": chance.choice(["a", "b", None]) for number in chance.sample(range(8), 6)}
        nodes = {name: Node(name, "", (leaf,), chance.choice([None, "d"])) for name, leaf in leaves.items() if leaf}
        unplaced = {name: Unplaced("unseen") for name, leaf in leaves.items() if not leaf}
        topology = Topology(nodes, unplaced, {"a": f"name{revision // 3}"}, revision % 2 == 0)
        made.append(
            Snapshot(revision, topology, published=time.time() - (count - revision) * 3600, cause=f"c{revision}")
        )
    return made


async def filled(history, made):
    for previous, snapshot in zip([None, *made], made, strict=False):
        await history.add(Record.of(previous, snapshot))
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


@pytest.mark.parametrize("present", [19, 7, None], ids=["newest", "a state that was not saved", "no state"])
async def test_every_revision_is_rebuilt_from_whichever_is_the_present_one(tmp_path, present):
    made = snapshots(20)
    await filled(History(tmp_path / "history"), made)
    await (history := History(tmp_path / "history")).open()
    rebuilt = [await history.snapshot_at(one.revision, present and made[present]) for one in made]
    assert (history.newest, [*map(shown, rebuilt)]) == (20, [*map(shown, made)])


async def test_revisions_are_found_by_node_and_time_and_expire():
    history, made = History(), snapshots(20)
    history.keep = 9.5 * 3600
    await filled(history, made)
    places = [(one := snapshot.topology.nodes.get("n1")) and one.place for snapshot in made]
    expected = [number + 1 for number in range(19, 9, -1) if places[number] != places[number - 1]]
    assert [record.revision for record in await history.records(node="n1")] == expected
    assert [record.revision for record in await history.records(since=time.time() - 5400)] == [20, 19]
    with pytest.raises(TopocastError, match="revision 10 is not kept; the oldest is 11"):
        await history.snapshot_at(10, made[-1])


async def test_a_dump_keeps_the_newest_that_fit():
    made, other = snapshots(20), History()
    dumped = (await filled(History(), made)).dump(1500)
    other.load(dumped)
    kept = [record.revision for record in await other.records()]
    assert (len(dumped) <= 1500, 2 < len(kept) < 20, kept) == (True, True, list(range(20, 20 - len(kept), -1)))
    assert shown(await other.snapshot_at(kept[-1], made[-1])) == shown(made[kept[-1] - 1])
    other.load(dumped[:100])
    assert await other.records() == []


async def test_a_damaged_file_is_set_aside_and_an_unwritable_one_catches_up(tmp_path):
    (tmp_path / "history").write_bytes(b"junk" * 1000)
    assert len(await (await filled(History(tmp_path / "history"), snapshots(2))).records()) == 2
    assert [path.read_bytes()[:4] for path in tmp_path.glob("history.unreadable-*")] == [b"junk"]
    (tmp_path / "folder").write_text("in the way")
    history = await filled(History(tmp_path / "folder/history"), snapshots(3))
    assert "cannot use the history" in history.error
    (tmp_path / "folder").unlink()
    assert (len(await history.records()), history.error) == (3, None)
