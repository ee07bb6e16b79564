"""Several providers, and overrides."""

import math
import random
from itertools import pairwise

import anyio
import pytest

from tests.support.driver import provider, sink
from tests.support.scripted import findings, listing, outage
from topocast.plugin import Domains, Fabric, Findings, Identity, Inventory

NAMES = [f"n{number}" for number in range(8)]
LEAVES = {name: f"leaf{index // 4}" for index, name in enumerate(NAMES)}
RACKS = {name: f"rack{index // 4}" for index, name in enumerate(NAMES)}
PAIR = [provider("scan", "fabric"), provider("labels", "domains")]


def racks(**moved):
    return Findings(domains=Domains(RACKS | moved))


@pytest.fixture
def scan(site):
    site.providers["scan"].answer = findings(LEAVES)
    return site.providers["scan"]


@pytest.fixture
def labels(site):
    site.providers["labels"].answer = racks()
    return site.providers["labels"]


def answering(site, **answers):
    """The config's entries for providers that give these answers."""
    for name, answer in answers.items():
        site.providers[name].answer = answer
    return [provider(name) for name in answers]


async def test_two_facets_from_two_providers_are_one_revision(site, scan, labels):
    scan.takes = 3
    await site.start(providers=PAIR, slurm=NAMES, wait=10)
    view = await site.look()
    assert (view.revision, view.leaves, view.domains) == (1, LEAVES, RACKS)


@pytest.mark.parametrize("fault", [{"answer": outage()}, {"takes": math.inf}])
async def test_while_one_provider_fails_or_hangs_the_others_changes_arrive(site, scan, labels, fault):
    await site.start(providers=PAIR, slurm=NAMES)
    vars(scan).update(fault)
    for rack in ("rack1", "rack2"):
        before = anyio.current_time()
        view = await site.rescan(racks(n0=rack), of="labels")
        assert (view.leaves["n0"], view.domains["n0"], anyio.current_time() - before < 7) == ("leaf0", rack, True)
    await anyio.sleep(400)
    view = await site.look()
    states = {name: health["state"] for name, health in view.status["discovery"]["providers"].items()}
    assert (view.state, states) == ("degraded", {"scan": "failing", "labels": "ok"})


async def test_a_providers_own_trigger_reruns_only_that_provider(site, scan, labels):
    await site.start(providers=PAIR, slurm=NAMES, sources=None, requestAggregationDelay="15s")
    labels.notify("a label changed")
    await anyio.sleep(100)
    assert (scan.starts, labels.starts) == ([0], [0, 16])


async def test_the_first_provider_wins_and_the_next_does_not_take_over_when_it_fails(site):
    await site.start(providers=answering(site, a=findings({"n0": "a0"}), b=findings({"n0": "b0", "n1": "b1"})))
    view = await site.rescan(outage(), of="a")
    assert (view.revision, view.leaves) == (1, {"n0": "a0", "n1": "b1"})
    view = await site.rescan(findings({"n0": "b0", "n1": "b2"}), of="b")
    assert view.leaves == {"n0": "a0", "n1": "b2"}


async def test_a_provider_speaks_only_for_its_own_nodes(site):
    answering(site, a=findings(dict.fromkeys(NAMES, "a0")), b=findings(LEAVES))
    await site.start(providers=[provider("a", nodes="n[0-1]"), provider("b", nodes="n[0-6]")], slurm=NAMES)
    view = await site.look()
    assert [view.leaves[name] for name in NAMES[:3]] == ["a0", "a0", "leaf0"]
    assert "no provider covers it" in view.unplaced["n7"]


async def test_a_facet_is_unknown_until_its_provider_answers_and_a_sink_waits_for_it(site, scan, labels):
    scan.answer = outage()
    await site.start(providers=[*PAIR, *answering(site, later=findings(LEAVES))], slurm=NAMES)
    view = await site.look()
    assert (view.leaves, view.domains, site.target.writes) == ({}, RACKS, [])
    health = view.sinks["main"]
    assert (health["state"], health["error"]) == ("pending", "waiting for the fabric from provider scan")
    view = await site.rescan(findings(LEAVES), of="scan")
    assert (site.target.leaves, view.sinks["main"]["state"]) == (LEAVES, "ok")


async def test_a_sink_that_need_not_wait_writes_one_facet_and_leaves_the_unknown_one(site, scan, labels):
    scan.answer, site.target.places = outage(), dict.fromkeys(NAMES, (("older",), "older"))
    await site.start(providers=PAIR, slurm=NAMES, sinks=[sink(params={"piecemeal": True})])
    assert (site.target.leaves, site.target.domains) == (dict.fromkeys(NAMES, "older"), RACKS)


async def test_each_providers_memory_survives_a_restart(site, scan, labels):
    await site.start(providers=PAIR, slurm=NAMES)
    scan.answer, labels.answer = outage(), racks(n0="rack1")
    await site.restart()
    view = await site.look()
    assert (view.revision, view.leaves, view.domains) == (2, LEAVES, RACKS | {"n0": "rack1"})


@pytest.mark.parametrize(
    ("second", "paths"),
    [
        (("l2", "s", "core"), {"x": ("l1", "s", "core"), "y": ("l2", "s", "core")}),
        (("l1", "s2"), {"x": ("l1", "s"), "y": ("b-l1", "s2")}),
    ],
)
async def test_equal_switch_ids_are_one_switch_unless_their_parents_differ(site, second, paths):
    await site.start(providers=answering(site, a=findings({"x": ("l1", "s")}), b=findings({"y": second})))
    assert (await site.look()).paths == paths


async def test_any_providers_paths_make_one_forest(site):
    chance = random.Random(0)
    for _ in range(60):
        paths = {name: tuple(chance.sample("pqrst", chance.randint(1, 4))) for name in "abc"[: chance.randint(2, 3)]}
        entries = answering(site, **{name: findings({f"of-{name}": path}) for name, path in paths.items()})
        await site.start(providers=entries)
        found = (await site.look()).paths
        parents = {edge for path in found.values() for edge in pairwise((*path, None))}
        assert (len(found), len(parents)) == (len(paths), len(dict(parents))), paths
        await site.stop()
        site.state_file.unlink()


def override(nodes, **keys):
    return {"nodes": nodes, **keys}


@pytest.mark.parametrize(
    ("overrides", "path", "domain", "note"),
    [
        ([override("n0", leafOf="n7")], ("leaf1", "spine"), "rack0", ""),
        ([override("n0", path=["leaf1"])], ("leaf1", "spine"), "rack0", ""),
        ([override("n0", path=["own", "spine"], domain="d")], ("own", "spine"), "d", ""),
        ([override("n0", domainOf="n1"), override("n1", domain="d")], ("leaf0", "spine"), "d", ""),
        ([override("n0", domain="a"), override("n0", domain="b")], ("leaf0", "spine"), "b", ""),
        ([override("n0", exclude=True), override("n0", domain="d")], ("leaf0", "spine"), "d", ""),
        ([override("n0", path=["leaf1", "other"])], ("leaf1", "spine"), "rack0", "under other parents"),
        ([override("n0", leafOf="n1")], ("leaf0", "spine"), "rack0", "discovery now agrees"),
        ([override("n0", leafOf="ghost")], ("leaf0", "spine"), "rack0", "ghost has no path"),
        ([override("n0", leafOf="n0")], ("leaf0", "spine"), "rack0", "n0 has no path"),
        ([override("ghost", domain="d")], ("leaf0", "spine"), "rack0", "matches no node"),
    ],
)
async def test_an_override_has_the_last_word_or_a_note_says_why_not(site, overrides, path, domain, note):
    await site.start(findings(LEAVES, RACKS), slurm=NAMES, overrides=overrides)
    view = await site.look()
    assert (view.paths["n0"], view.domains["n0"], view.placed) == (path, domain, NAMES)
    assert [(note in one["message"], one["severity"]) for one in view.problems] == [(True, "note")] * bool(note)


async def test_excluded_nodes_are_never_held_and_never_asked_about(site):
    await site.start(findings(LEAVES), slurm=NAMES)
    await site.restart(overrides=[override("n[0-5]", exclude=True, why="sold")])
    view = await site.look()
    assert (view.state, view.placed, site.provider.asked[-1]) == ("ok", ["n6", "n7"], ["n6", "n7"])
    assert view.unplaced["n0"] == "overrides[0] excludes it: sold"


async def test_an_engine_is_shown_the_members_of_each_place_after_a_move(site):
    await site.start(findings(LEAVES | {"n8": "leaf2"}))
    assert len(site.target.topology.places) == 3
    await site.rescan(findings(LEAVES | {"n8": "leaf1"}))
    assert sorted(site.target.topology.places.values()) == [("n0", "n1", "n2", "n3"), ("n4", "n5", "n6", "n7", "n8")]


@pytest.mark.parametrize(
    "answer",
    [None, Findings({"n0": ("leaf",)}), Findings(Fabric({"n0": "leaf"})), Findings(domains=Domains({"n0": 7}))],
)
async def test_a_wrongly_typed_answer_fails_its_batch_and_nothing_else(site, answer):
    await site.start(findings(LEAVES), slurm=NAMES)
    site.provider.answer = answer
    view = await site.rescan()
    assert (view.state, view.revision, "provider" in view.error) == ("failing", 1, True)
    assert (await site.rescan(findings(LEAVES))).state == "ok"


async def test_a_provider_that_first_gives_instance_ids_replaces_no_machine(site, scan, labels):
    scan.answer, labels.answer = outage(), Findings(domains=Domains(RACKS), inventory=listing(NAMES))
    await site.start(providers=PAIR, sources=None)
    scan.answer = findings(LEAVES, inventory=Inventory.of({name: Identity(f"i-{name}") for name in NAMES}))
    scan.notify("the file changed")
    await anyio.sleep(30)
    view = await site.look()
    assert (view.leaves, view.domains) == (LEAVES, RACKS)
