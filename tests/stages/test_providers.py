"""Several providers and overrides, through a whole feed in virtual time."""

import math
from itertools import pairwise

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.errors import UpstreamError
from pipeline.model.facet import Facet
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity, Inventory
from pipeline.model.overrides import Override
from pipeline.runtime.messages import Scope, Trigger
from pipeline.runtime.state import StateStore
from stages.diff.carry import Known
from stages.diff.compose import compose
from stages.discovery.cluster import ProviderEntry
from tests.support.components import virtual_time  # noqa: F401
from tests.support.simulated import RecordingEngine, ScriptedProvider, findings, listing, rediscover, running_feed

NAMES = [f"n{number}" for number in range(8)]
LEAVES = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
RACKS = {name: f"rack{index // 4}" for index, name in enumerate(NAMES)}
DOWN = UpstreamError("down")


def entry(name, answer, facets=("fabric", "domains"), nodes=None):
    return ProviderEntry(name, ScriptedProvider(answer), facets, nodes and frozenset(nodes), is_lone=False)


def pair(fabric=None, domains=None):
    return [
        entry("scan", fabric or findings(LEAVES), ("fabric",)),
        entry("labels", domains or Findings(domains=Domains(RACKS)), ("domains",)),
    ]


def places(feed):
    return {name: (*node.path[:1], node.domain) for name, node in feed.board.topology.nodes.items()}


async def test_two_facets_from_two_providers_are_one_revision():
    entries = pair()
    entries[0].provider.takes = 3
    async with running_feed(entries, nodes=NAMES) as feed:
        await anyio.sleep(10)
        assert (feed.board.revision, places(feed)) == (1, {name: (LEAVES[name], RACKS[name]) for name in NAMES})


@pytest.mark.parametrize("fault", [{"answer": DOWN}, {"takes": math.inf}])
async def test_while_one_provider_fails_or_hangs_the_others_changes_arrive(fault):
    scan, labels = entries = pair()
    async with running_feed(entries, RecordingEngine(), nodes=NAMES) as feed:
        await anyio.sleep(1)
        vars(scan.provider).update(fault)
        for rack in ("rack1", "rack2"):
            before = anyio.current_time()
            await rediscover(feed, labels.provider, Findings(domains=Domains(RACKS | {"n0": rack})))
            assert (places(feed)["n0"], anyio.current_time() - before < 7) == (("leaf0", rack), True)
        await anyio.sleep(400)
        states = {name: health.state for name, health in feed.board.discovery.providers.items()}
        assert (feed.board.discovery.state, states) == ("degraded", {"scan": "failing", "labels": "ok"})


async def test_a_providers_own_trigger_reruns_only_that_provider():
    scan, labels = entries = pair()
    async with running_feed(entries, nodes=NAMES) as feed:
        await anyio.sleep(1)
        feed._triggers.send_nowait(Trigger("a label changed", provider="labels"))
        await anyio.sleep(100)
    assert (scan.provider.starts, labels.provider.starts) == ([0], [0, 16])


async def test_the_first_provider_wins_and_the_next_does_not_take_over_when_it_fails():
    first, second = entries = [entry("a", findings({"n0": "a0"})), entry("b", findings({"n0": "b0", "n1": "b1"}))]
    async with running_feed(entries) as feed:
        await rediscover(feed, first.provider, DOWN)
        assert (feed.board.revision, places(feed)) == (1, {"n0": ("a0", None), "n1": ("b1", None)})
        await rediscover(feed, second.provider, findings({"n0": "b0", "n1": "b2"}))
        assert places(feed) == {"n0": ("a0", None), "n1": ("b2", None)}


async def test_a_provider_speaks_only_for_its_own_nodes():
    entries = [
        entry("a", findings(dict.fromkeys(NAMES, "a0")), nodes=NAMES[:2]),
        entry("b", findings(LEAVES), nodes=NAMES[:7]),
    ]
    async with running_feed(entries, nodes=NAMES) as feed:
        await anyio.sleep(1)
        assert [places(feed)[name][0] for name in NAMES[:3]] == ["a0", "a0", "leaf0"]
        assert "no provider covers it" in feed.board.topology.unplaced["n7"].reason


async def test_a_facet_is_unknown_until_its_provider_answers_and_a_sink_waits_for_it():
    scan, _ = entries = pair(fabric=DOWN)
    engine = RecordingEngine()
    async with running_feed([*entries, entry("later", findings(LEAVES))], engine, nodes=NAMES) as feed:
        await anyio.sleep(1)
        topology, health = feed.board.topology, feed.board.sinks["recorder"]
        assert (topology.unknown.paths, topology.unknown.domains, topology.nodes["n0"].path) == (set(NAMES), set(), ())
        assert (engine.writes, health.state, health.error) == (
            [],
            "pending",
            "waiting for the fabric from provider scan",
        )
        await rediscover(feed, scan.provider, findings(LEAVES))
        assert (engine.live, health.state) == (LEAVES, "ok")


async def test_each_providers_memory_survives_a_restart():
    store = StateStore()
    async with running_feed(pair(), nodes=NAMES, store=store):
        await anyio.sleep(1)
    moved = Findings(domains=Domains(RACKS | {"n0": "rack1"}))
    async with running_feed(pair(DOWN, moved), nodes=NAMES, store=store) as feed:
        await anyio.sleep(1)
        assert (feed.board.revision, places(feed)["n0"], len(places(feed))) == (2, ("leaf0", "rack1"), 8)


def composed(*tables):
    parts = [(Scope(name), Known(Facet(table), confirmed=True)) for name, table in zip("abc", tables, strict=False)]
    return compose("fabric", parts, listed=(), published=Facet()).facet.values


def test_equal_switch_ids_are_one_switch_unless_their_parents_differ():
    assert composed({"x": ("l1", "s")}, {"y": ("l2", "s", "core")}) == {
        "x": ("l1", "s", "core"),
        "y": ("l2", "s", "core"),
    }
    assert composed({"x": ("l1", "s1")}, {"y": ("l1", "s2")}) == {"x": ("l1", "s1"), "y": ("b-l1", "s2")}


@given(
    st.lists(
        st.permutations("pqrst").flatmap(lambda p: st.integers(1, 4).map(lambda n: tuple(p[:n]))),
        min_size=2,
        max_size=3,
    )
)
def test_any_providers_paths_make_one_forest(paths):
    values = composed(*({f"n{index}": path} for index, path in enumerate(paths)))
    parents = {(switch, parent) for path in values.values() for switch, parent in pairwise((*path, None))}
    assert len(values) == len(paths)
    assert len(parents) == len({switch for switch, _ in parents})


def override(nodes, **keys):
    return Override("overrides[0]", frozenset(nodes.split()), **keys)


@pytest.mark.parametrize(
    ("overrides", "path", "domain", "note"),
    [
        ([override("n0", leaf_of="n7")], ("leaf1", "spine"), "rack0", ""),
        ([override("n0", path=("leaf1",))], ("leaf1", "spine"), "rack0", ""),
        ([override("n0", path=("own", "spine"), domain="d")], ("own", "spine"), "d", ""),
        ([override("n0", domain_of="n1"), override("n1", domain="d")], ("leaf0", "spine"), "d", ""),
        ([override("n0", domain="a"), override("n0", domain="b")], ("leaf0", "spine"), "b", ""),
        ([override("n0", exclude=True), override("n0", domain="d")], ("leaf0", "spine"), "d", ""),
        ([override("n0", path=("leaf1", "other"))], ("leaf1", "spine"), "rack0", "under other parents"),
        ([override("n0", leaf_of="n1")], ("leaf0", "spine"), "rack0", "discovery now agrees"),
        ([override("n0", leaf_of="ghost")], ("leaf0", "spine"), "rack0", "ghost has no path"),
        ([override("n0", leaf_of="n0")], ("leaf0", "spine"), "rack0", "n0 has no path"),
        ([override("ghost", domain="d")], ("leaf0", "spine"), "rack0", "matches no node"),
    ],
)
async def test_an_override_has_the_last_word_or_a_note_says_why_not(overrides, path, domain, note):
    async with running_feed(ScriptedProvider(findings(LEAVES, RACKS)), nodes=NAMES, overrides=overrides) as feed:
        await anyio.sleep(1)
        topology = feed.board.topology
    assert (topology.nodes["n0"].path, topology.nodes["n0"].domain, list(topology.nodes)) == (path, domain, NAMES)
    assert [(note in problem.message, problem.severity) for problem in topology.problems] == [(True, "note")] * bool(
        note
    )


async def test_excluded_nodes_are_never_held_and_never_asked_about():
    store, asked = StateStore(), []

    class Asking(ScriptedProvider):
        async def discover(self, inventory):
            asked.append(list(inventory.members))
            return self.answer

    for overrides in ([], [override("n0 n1 n2 n3 n4 n5", exclude=True, why="sold")]):
        async with running_feed(Asking(findings(LEAVES)), nodes=NAMES, store=store, overrides=overrides) as feed:
            await anyio.sleep(1)
    assert (feed.board.discovery.state, list(places(feed)), asked[-1]) == ("ok", ["n6", "n7"], ["n6", "n7"])
    assert feed.board.topology.unplaced["n0"].reason == "overrides[0] excludes it: sold"


async def test_unchanged_groups_are_the_same_objects_in_the_next_topology():
    provider = ScriptedProvider(findings(LEAVES | {"n8": "leaf2"}))
    async with running_feed(provider) as feed:
        await anyio.sleep(1)
        before = feed.board.topology.places
        after = (await rediscover(feed, provider, findings(LEAVES | {"n8": "leaf1"}))).snapshot.topology.places
    assert sorted(after.values()) == [("n0", "n1", "n2", "n3"), ("n4", "n5", "n6", "n7", "n8")]
    assert [place.path[0] for place, names in after.items() if before[place] is names] == ["leaf0"]


@pytest.mark.parametrize(
    "answer",
    [None, Findings({"n0": ("leaf",)}), Findings(Fabric({"n0": "leaf"})), Findings(domains=Domains({"n0": 7}))],
)
async def test_a_wrongly_typed_answer_fails_its_batch_and_nothing_else(answer):
    provider = ScriptedProvider(findings(LEAVES))
    async with running_feed(provider, nodes=NAMES) as feed:
        outcome = await rediscover(feed, provider, answer)
        assert (feed.board.discovery.state, outcome.snapshot.revision) == ("failing", 1)
        assert "provider" in outcome.failure.message
        assert not (await rediscover(feed, provider, findings(LEAVES))).failure


async def test_a_provider_that_first_gives_instance_ids_replaces_no_machine():
    scan, _ = entries = pair(DOWN, Findings(domains=Domains(RACKS), inventory=listing(NAMES)))
    async with running_feed(entries) as feed:
        await anyio.sleep(1)
        own = Inventory.of({name: Identity(f"i-{name}") for name in NAMES})
        scan.provider.answer = findings(LEAVES, inventory=own)
        feed._triggers.send_nowait(Trigger("the file changed", provider="scan"))
        await anyio.sleep(30)
        assert places(feed) == {name: (LEAVES[name], RACKS[name]) for name in NAMES}
