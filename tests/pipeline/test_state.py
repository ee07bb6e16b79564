import pytest

from pipeline.model.topology import Node, Topology, Unplaced
from pipeline.runtime.messages import Snapshot
from pipeline.runtime.state import MAX_REQUEST_SECTIONS, FileBackend, StateStore
from pipeline.runtime.stored_snapshot import SnapshotEncoder, StoredSnapshot
from tests.support.program import DATA

SNAPSHOT = Snapshot(
    7,
    Topology(
        nodes={
            "n1": Node("i-1", "west", ("S-a", "S-c"), "nvl1", "nvl1.r1", {"site": "hall"}),
            "n2": Node("i-2", "west", ("S-a", "S-c"), "nvl1", "nvl1.r1", {"site": "hall"}),
            "n3": Node("i-3", "west", (), "nvl2"),
        },
        unplaced={"n4": Unplaced("no adapter", "i-4", "west")},
        switch_names={"S-a": "leaf-a"},
        no_topology=True,
        requested=frozenset({"i-1"}),
        groups={"S-a": ("S-a", "S-b"), "S-c": ("S-c",)},
    ),
    published=1_700_000_000.0,
    confirmed=False,
)


async def opened(path, **options):
    store = StateStore(FileBackend(path), **options)
    await store.load()
    return store


async def test_every_section_survives_a_restart(tmp_path):
    store = await opened(tmp_path / "new/state.json")
    await store.memory("feed", "config").remember(SnapshotEncoder().encode(SNAPSHOT))
    await store.memory("sink", "a").remember({"owed": True})
    again = await opened(tmp_path / "new/state.json")
    assert again.memory("feed", "config").recall(StoredSnapshot).restore() == SNAPSHOT
    assert (again.memory("sink", "a").recall(dict), again.memory("sink", "b").recall(dict)) == ({"owed": True}, None)


async def test_a_stored_sample_of_format_1_opens_whole():
    store = await opened(DATA / "state/format-1.json", read_only=True)
    assert store.memory("feed", "config").recall(StoredSnapshot).restore() == SNAPSHOT


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"version": 1, "sec',
        b"\xff\xfe",
        b'{"version": 2, "new": 1}',
        b'{"version":1,"sections":{"feed/config":1}}',
    ],
)
async def test_damaged_or_newer_state_is_set_aside(tmp_path, content):
    path = tmp_path / "state.json"
    path.write_bytes(content)
    await (await opened(path)).memory("sink", "a").remember(1)
    (aside,) = tmp_path.glob("state.json.unreadable-*")
    assert (aside.read_bytes(), (await opened(path)).memory("sink", "a").recall(int)) == (content, 1)


async def test_a_read_only_store_leaves_even_damage_alone(tmp_path):
    (tmp_path / "state.json").write_text("junk")
    await (await opened(tmp_path / "state.json", read_only=True)).memory("sink", "a").remember(1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["junk"]


async def test_requests_cannot_grow_the_state_without_end():
    store = StateStore()
    await store.memory("sink", "mine").remember(0)
    for number in range(MAX_REQUEST_SECTIONS + 1):
        await store.memory("sink", f"request-{number}").remember(number)
    assert [store.memory("sink", name).recall(int) for name in ("mine", "request-0", "request-1")] == [0, None, 1]
