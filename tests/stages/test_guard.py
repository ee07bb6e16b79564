"""What a node keeps and what is held, through a whole feed in virtual time."""

from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace

from pipeline.errors import UpstreamError
from pipeline.model.findings import Domains, Findings
from pipeline.runtime.state import StateStore
from tests.support.components import virtual_time  # noqa: F401
from tests.support.fabrics import Layout
from tests.support.simulated import (
    Listed,
    RecordingEngine,
    ScriptedProvider,
    findings,
    listing,
    rediscover,
    running_feed,
)

NAMES = [f"n{number:02d}" for number in range(16)]
PATHS = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
DOMAINS = {name: f"nvl{index // 8}" for index, name in enumerate(NAMES)}
WHOLE = findings(PATHS, DOMAINS)


@pytest.fixture(autouse=True)
async def virtual_wall_clock(monkeypatch):
    monkeypatch.setattr("stages.diff.time", SimpleNamespace(time=lambda: 1e9 + anyio.current_time()))


def lacking(names, paths=PATHS, domains=DOMAINS):
    return findings(*({n: value for n, value in table.items() if n not in names} for table in (paths, domains)))


def placed(feed):
    return sorted(feed.board.topology.nodes)


async def test_an_unseen_node_keeps_its_place_until_an_operator_accepts_its_loss():
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider, nodes=NAMES) as feed:
        await rediscover(feed, provider, lacking(["n00"]))
        since = feed.board.topology.unseen["n00"]
        await rediscover(feed, provider, lacking(["n00"]))
        assert (feed.board.revision, feed.board.discovery.state, feed.board.topology.unseen) == (
            1,
            "ok",
            {"n00": since},
        )
        assert await feed.differ.accept(feed.board.unseen_change)
        assert (placed(feed), feed.board.unseen_change) == (NAMES[1:], None)


async def test_an_unseen_node_follows_its_leaf_to_a_new_id():
    provider = ScriptedProvider(findings(PATHS))
    async with running_feed(provider, nodes=NAMES) as feed:
        await rediscover(feed, provider, findings({name: (f"new-{PATHS[name]}", "new-spine") for name in NAMES[1:]}))
        assert feed.board.topology.nodes["n00"].path == ("new-leaf0", "new-spine")


async def test_a_domain_is_lost_only_by_a_positive_answer_about_a_node_that_is_up():
    provider, nodes = ScriptedProvider(WHOLE), Listed(NAMES)
    nodes.down = {"n01"}
    async with running_feed(provider, nodes=nodes) as feed:
        answer = findings(PATHS, {name: DOMAINS[name] for name in NAMES[3:]}, silent=frozenset({"n02"}))
        await rediscover(feed, provider, answer)
        assert [feed.board.topology.nodes[name].domain for name in NAMES[:3]] == [None, "nvl0", "nvl0"]


async def test_a_rack_that_is_powered_off_is_neither_held_nor_removed():
    provider, nodes, engine = ScriptedProvider(WHOLE), Listed(NAMES), RecordingEngine()
    async with running_feed(provider, engine, nodes=nodes) as feed:
        await anyio.sleep(1)
        nodes.down = set(NAMES[:8])
        await rediscover(feed, provider, lacking(NAMES[:8]))
        assert (feed.board.discovery.state, len(engine.writes), feed.board.unseen_change) == ("ok", 1, None)


async def test_accepting_a_scan_that_missed_many_does_not_unplace_those_that_are_down():
    provider, nodes = ScriptedProvider(WHOLE), Listed(NAMES)
    nodes.down = {"n00"}
    async with running_feed(provider, nodes=nodes) as feed:
        hold = (await rediscover(feed, provider, lacking(NAMES[:8]))).hold
        assert (hold.changes.removed, placed(feed)) == (tuple(NAMES[1:8]), NAMES)
        assert await feed.differ.accept(hold.id)
        assert placed(feed) == ["n00", *NAMES[8:]]


@pytest.mark.parametrize("answer", [lacking(["n00"]), UpstreamError("down"), lacking(NAMES[:8])])
@pytest.mark.parametrize("restarts", [False, True])
async def test_another_machine_inherits_nothing(answer, restarts):
    provider, nodes, store = ScriptedProvider(WHOLE), Listed(NAMES), StateStore()
    async with running_feed(provider, nodes=nodes, store=store) as feed:
        await anyio.sleep(1)
        nodes.machines["n00"] = "second"
        if not restarts:
            await rediscover(feed, provider, answer)
    if restarts:
        async with running_feed(ScriptedProvider(answer), nodes=nodes, store=store) as feed:
            await anyio.sleep(1)
    # A saved topology that nothing has confirmed reaches no sink.
    assert placed(feed) == NAMES[1:] if feed.board.snapshot.confirmed else restarts and isinstance(answer, Exception)


async def test_additions_and_moves_flow_on_during_a_hold_and_its_id_stays():
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider) as feed:
        first = (await rediscover(feed, provider, lacking(NAMES[:6]))).hold
        second = (await rediscover(feed, provider, lacking(NAMES[:6], PATHS | {"new": "leaf4", "n15": "leaf2"}))).hold
        nodes = feed.board.topology.nodes
        assert (first.id, len(nodes), nodes["n15"].path[0], second.changes.removed) == (
            second.id,
            17,
            "leaf2",
            tuple(NAMES[:6]),
        )


async def test_a_facet_is_judged_by_the_nodes_that_had_it():
    paths = {f"n{number:03d}": f"leaf{number // 18}" for number in range(300)}
    provider = ScriptedProvider(findings(paths, dict.fromkeys(list(paths)[:72], "nvl")))
    async with running_feed(provider) as feed:
        assert len((await rediscover(feed, provider, findings(paths, {"n000": "nvl"}))).hold.lost) == 71


@pytest.mark.parametrize("restarts", [False, True])
async def test_small_losses_add_up_within_the_window(restarts):
    paths, store = {f"n{number:03d}": f"leaf{number // 16}" for number in range(128)}, StateStore()
    scans = [findings(dict(list(paths.items())[: int(128 * 0.76**step)])) for step in range(13)]
    for batch in [[scan] for scan in scans] if restarts else [scans]:
        async with running_feed(provider := ScriptedProvider(batch[0]), store=store) as feed:
            for scan in batch:
                await rediscover(feed, provider, scan)
    assert (len(placed(feed)), feed.board.discovery.state) == (97, "held")


async def test_losses_stop_counting_after_the_window_or_when_the_nodes_return():
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider) as feed:
        for answer, pause in ((lacking(NAMES[:4]), 0), (lacking(NAMES[12:]), 3700), (lacking(NAMES[9:]), 0)):
            assert not (await rediscover(feed, provider, answer)).hold
            await anyio.sleep(pause)
        assert placed(feed) == NAMES[:9]


def scan(layout, partial=""):
    return Findings(layout.cabling(partial), inventory=listing(layout.hosts))


def rewired(leaf_of, spines=("spine",)):
    layout = Layout()
    for index, host in enumerate(SOUND.hosts):
        layout.plug([host], leaf_of(index))
    layout.join(sorted(set(layout.adapters.values())), spines)
    return layout


SOUND = Layout.railed([[4, 4, 4, 4]], rails=1)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (scan(Layout.railed([[4, 4, 4, 4]], rails=1, prefix="other"), "one timeout"), "another cluster"),
        (scan(rewired(lambda index: "storage")), "on 1 leaf"),
        (scan(rewired(lambda index: f"gpu-leaf-u{index // 4 + 1}-r0", spines=())), "separates 12 nodes"),
        (scan(rewired(lambda index: f"storage{index % 4}")), "never seen before"),
        (scan(rewired(lambda index: f"replaced{index // 4}")), None),
        (scan(rewired(lambda index: f"gpu-leaf-u{index % 4 + 1}-r0")), None),
        (scan(Layout.railed([[4] * 12], rails=1)), None),
    ],
)
async def test_a_suspect_scan_is_held_whole_and_the_right_one_after_it_passes(answer, cause):
    provider, engine = ScriptedProvider(scan(SOUND)), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        hold = (await rediscover(feed, provider, answer)).hold
        assert cause in hold.cause if cause else not hold
        if cause:
            assert (feed.board.revision, feed.board.topology.unplaced) == (1, {})
            provider.answer = scan(SOUND)
            await anyio.sleep(3)
            assert (feed.board.discovery.state, feed.board.revision) == ("ok", 1)


@pytest.mark.parametrize("bad", [lacking(NAMES[:8]), findings({f"other{n}": "leaf" for n in range(9)})])
async def test_a_hold_survives_a_restart_into_an_outage_and_can_then_be_accepted(bad):
    provider, store = ScriptedProvider(findings(PATHS)), StateStore()
    bad = replace(bad, domains=None, inventory=listing(bad.fabric.paths))
    async with running_feed(provider, store=store) as feed:
        hold = (await rediscover(feed, provider, bad)).hold
    async with running_feed(ScriptedProvider(UpstreamError("down")), store=store) as feed:
        assert feed.board.hold.id == hold.id
        await anyio.sleep(1)
        assert await feed.differ.accept(hold.id)
        assert placed(feed) == sorted(bad.fabric.paths)


async def test_an_empty_scan_is_tried_again():
    provider = ScriptedProvider(findings({}))
    async with running_feed(provider, RecordingEngine()):
        await anyio.sleep(61)
    assert provider.starts == [0, 2, 6, 14, 30, 60]


async def test_the_empty_topology_is_published_when_every_node_has_gone():
    provider, nodes, engine = ScriptedProvider(WHOLE), list(NAMES), RecordingEngine()
    async with running_feed(provider, engine, nodes=nodes) as feed:
        await anyio.sleep(1)
        nodes.clear()
        await rediscover(feed, provider, findings({}))
        assert (engine.live, feed.board.discovery.state) == ({}, "ok")


async def test_no_sink_writes_a_saved_topology_before_a_discovery_confirms_it():
    store, engine = StateStore(), RecordingEngine()
    async with running_feed(ScriptedProvider(lacking(NAMES[4:])), store=store):
        await anyio.sleep(1)
    engine.live = PATHS
    async with running_feed(provider := ScriptedProvider(UpstreamError("down")), engine, store=store) as feed:
        await anyio.sleep(100)
        assert (engine.writes, feed.board.sinks["recorder"].state) == ([], "pending")
        await rediscover(feed, provider, WHOLE)
        assert (engine.writes, feed.board.sinks["recorder"].state) == ([], "ok")


@pytest.mark.parametrize(("lasts", "revisions"), [(50, 1), (70, 3)])
async def test_a_change_that_does_not_last_for_the_settling_time_causes_no_revision(lasts, revisions):
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider, RecordingEngine(), nodes=NAMES, guard={"settle": "1m"}) as feed:
        await rediscover(feed, provider, replace(WHOLE, domains=Domains({n: DOMAINS[n] for n in NAMES[1:]})))
        await anyio.sleep(lasts)
        # No trigger tells of the recovery, so the end of the settling time must bring its own look.
        provider.answer = WHOLE
        await anyio.sleep(30)
        await rediscover(feed, provider, WHOLE)
        assert (feed.board.revision, feed.board.topology.nodes["n00"].domain) == (revisions, "nvl0")


async def test_with_approve_every_move_waits_and_an_addition_does_not():
    provider = ScriptedProvider(findings(PATHS))
    async with running_feed(provider, guard={"approve": True}) as feed:
        moved = PATHS | dict.fromkeys([*NAMES[:4], "new"], ("leaf0", "half", "spine"))
        hold = (await rediscover(feed, provider, findings(moved))).hold
        assert {feed.board.topology.nodes[name].path for name in ("n00", "new")} == {("leaf0", "spine")}
        assert await feed.differ.accept(hold.id)
        assert {feed.board.topology.nodes[name].path for name in ("n00", "new")} == {("leaf0", "half", "spine")}
        assert feed.board.snapshot.changes == hold.changes
