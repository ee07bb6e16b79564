import anyio
import pytest
from msgspec.structs import replace

from pipeline.errors import Failure, UpstreamError
from pipeline.model.findings import Domains, Fabric
from pipeline.runtime.state import StateStore
from tests.support.components import virtual_time  # noqa: F401
from tests.support.simulated import RecordingEngine, ScriptedProvider, findings, rediscover, running_feed

NAMES = [f"n{number:02d}" for number in range(16)]
PATHS = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
DOMAINS = {name: f"nvl{index // 8}" for index, name in enumerate(NAMES)}
WHOLE = findings(PATHS, DOMAINS)


def first(count, mapping):
    return dict(list(mapping.items())[:count])


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (findings(first(12, PATHS), first(12, DOMAINS)), "ok"),
        (findings(first(11, PATHS), first(11, DOMAINS)), "held"),
        (findings(PATHS, first(11, DOMAINS)), "held"),
        (findings(first(11, PATHS), DOMAINS), "held"),
        (findings(dict.fromkeys(NAMES, "elsewhere"), DOMAINS), "ok"),
        (findings({}), "failing"),
        (UpstreamError("down"), "failing"),
    ],
)
async def test_only_a_small_loss_or_a_move_is_published(answer, state):
    provider, engine = ScriptedProvider(WHOLE), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        await rediscover(feed, provider, answer)
        assert (feed.board.discovery.state, feed.board.revision) == (state, 2 if state == "ok" else 1)
        assert (engine.live == PATHS) == (state != "ok")


async def test_a_loss_of_two_always_passes():
    provider = ScriptedProvider(findings(first(3, PATHS)))
    async with running_feed(provider, guard={"maxLoss": 0}) as feed:
        outcome = await rediscover(feed, provider, findings(first(1, PATHS)))
        assert outcome.snapshot.changes.removed == ("n01", "n02")


async def test_leaving_an_independent_inventory_is_no_loss():
    provider, nodes = ScriptedProvider(WHOLE), list(NAMES)
    async with running_feed(provider, nodes=nodes) as feed:
        await anyio.sleep(1)
        del nodes[4:]
        outcome = await rediscover(feed, provider, WHOLE)
        assert list(outcome.snapshot.topology.nodes) == NAMES[:4]


async def test_a_held_change_goes_away_or_is_accepted_by_its_own_id_alone():
    provider, engine = ScriptedProvider(WHOLE), RecordingEngine()
    async with running_feed(provider, engine) as feed:
        earlier = (await rediscover(feed, provider, findings(first(8, PATHS), first(8, DOMAINS)))).hold
        assert earlier.lost == tuple(NAMES[8:])
        await rediscover(feed, provider, WHOLE)
        assert (feed.board.discovery.state, feed.board.discovery.change) == ("ok", None)
        assert not await feed.differ.accept(earlier.id)
        later = (await rediscover(feed, provider, findings(first(4, PATHS), first(4, DOMAINS)))).hold
        assert not await feed.differ.accept(earlier.id)
        assert engine.live == PATHS
        assert await feed.differ.accept(later.id)
        await anyio.sleep(1)
        assert (engine.live, feed.board.discovery.state, feed.board.revision) == (first(4, PATHS), "ok", 2)


async def test_the_guard_survives_a_restart():
    store = StateStore()
    async with running_feed(ScriptedProvider(WHOLE), store=store):
        await anyio.sleep(1)
    engine = RecordingEngine()
    async with running_feed(ScriptedProvider(findings(first(8, PATHS))), engine, store=store) as feed:
        await anyio.sleep(1)
        assert (feed.board.discovery.state, feed.board.revision, engine.live) == ("held", 1, PATHS)


@pytest.mark.parametrize("broken", [Failure("no answer"), Domains({})])
async def test_failed_or_empty_domains_are_carried_while_the_fabric_moves_on(broken):
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider) as feed:
        outcome = await rediscover(feed, provider, replace(findings(PATHS | {"n00": "leaf3"}), domains=broken))
        node = outcome.snapshot.topology.nodes["n00"]
        assert (node.path, node.domain) == (("leaf3", "spine"), "nvl0")
        assert node.labels == {"accelerator.topograph.run/domain": "nvl0"}
        assert feed.board.discovery.state == "degraded"


async def test_a_failed_fabric_is_carried_for_the_nodes_that_are_still_listed():
    provider, nodes = ScriptedProvider(WHOLE), list(NAMES)
    async with running_feed(provider, nodes=nodes) as feed:
        await anyio.sleep(1)
        nodes.remove("n15")
        outcome = await rediscover(feed, provider, findings({}, DOMAINS | {"n00": "nvl1"}, fabric=Failure("no scan")))
        placed = outcome.snapshot.topology.nodes
        assert {name: node.path[0] for name, node in placed.items()} == first(15, PATHS)
        assert (placed["n00"].domain, outcome.degraded) == ("nvl1", "fabric failed: no scan")


async def test_a_partial_fabric_places_and_moves_but_removes_nothing():
    provider = ScriptedProvider(findings(PATHS))
    async with running_feed(provider) as feed:
        seen = Fabric({"n00": ("leaf1", "other"), "new": ("leaf2",)}, partial="timeouts")
        outcome = await rediscover(feed, provider, findings({"n00": "", "new": ""}, fabric=seen))
        paths = {name: node.path for name, node in outcome.snapshot.topology.nodes.items()}
        assert paths == {name: (leaf, "spine") for name, leaf in (PATHS | {"n00": "leaf1", "new": "leaf2"}).items()}


async def test_a_silent_node_keeps_its_place_under_its_leafs_new_parent():
    provider = ScriptedProvider(findings(PATHS))
    async with running_feed(provider, nodes=NAMES) as feed:
        moved = {name: (leaf, "spine2") for name, leaf in PATHS.items() if name != "n00"}
        outcome = await rediscover(feed, provider, findings(moved, silent=frozenset({"n00"})))
        assert outcome.snapshot.topology.nodes["n00"].path == ("leaf0", "spine2")
        assert feed.board.discovery.state == "ok"


async def test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published():
    bad = {
        "a b": "leaf0",
        "-rf": "leaf0",
        "x\nSwitchName=evil": "leaf0",
        "stray": ("leaf0", "other"),
        "loop": ("s", "s"),
    }
    provider = ScriptedProvider(WHOLE)
    async with running_feed(provider) as feed:
        topology = (await rediscover(feed, provider, findings(PATHS | bad, DOMAINS))).snapshot.topology
    assert (list(topology.nodes), set(topology.unplaced)) == (NAMES, set(bad))
    assert "not a host name" in topology.unplaced["-rf"].reason
    assert "under other for this node and under spine for others" in topology.unplaced["stray"].reason
    assert "same switch twice" in topology.unplaced["loop"].reason
