"""What is published of an answer that is smaller than the last, partial or partly bad."""

import anyio
import pytest

from tests.support.scripted import findings, outage
from topocast.plugin import Domains, Fabric, Failure, Findings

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
        (outage(), "failing"),
    ],
)
async def test_only_a_small_loss_or_a_move_is_published(site, answer, state):
    await site.start(WHOLE)
    view = await site.rescan(answer)
    assert (view.state, view.revision) == (state, 2 if state == "ok" else 1)
    assert (site.target.leaves == PATHS) == (state != "ok")


async def test_a_loss_of_two_always_passes(site):
    await site.start(findings(first(3, PATHS)), guard={"maxLoss": 0})
    view = await site.rescan(findings(first(1, PATHS)))
    assert view.snapshot["changes"]["removed"] == ["n01", "n02"]


async def test_leaving_an_independent_inventory_is_no_loss(site):
    await site.start(WHOLE, slurm=NAMES)
    del site.slurm.nodes[4:]
    assert (await site.rescan()).placed == NAMES[:4]


async def test_a_held_change_goes_away_or_is_accepted_by_its_own_id_alone(site):
    await site.start(WHOLE)
    earlier = (await site.rescan(findings(first(8, PATHS), first(8, DOMAINS)))).hold
    assert earlier.changes["removed"] == NAMES[8:]
    view = await site.rescan(WHOLE)
    assert (view.state, view.hold, view.status["discovery"]["change"]) == ("ok", None, None)
    assert (await site.accept(earlier.id)).status == 409
    later = (await site.rescan(findings(first(4, PATHS), first(4, DOMAINS)))).hold
    assert (await site.accept(earlier.id)).status == 409
    assert site.target.leaves == PATHS
    assert (await site.accept(later.id)).status == 200
    await anyio.sleep(1)
    view = await site.look()
    assert (site.target.leaves, view.state, view.revision) == (first(4, PATHS), "ok", 2)


async def test_the_guard_survives_a_restart(site):
    await site.start(WHOLE)
    site.target.places = None
    await site.restart(findings(first(8, PATHS)))
    view = await site.look()
    assert (view.state, view.revision, site.target.leaves) == ("held", 1, PATHS)


@pytest.mark.parametrize("broken", [Failure("no answer"), Domains({})])
async def test_failed_or_empty_domains_are_carried_while_the_fabric_moves_on(site, broken):
    await site.start(WHOLE)
    moved = findings(PATHS | {"n00": "leaf3"})
    view = await site.rescan(Findings(moved.fabric, broken, moved.inventory))
    assert (view.paths["n00"], view.domains["n00"], view.state) == (("leaf3", "spine"), "nvl0", "degraded")
    assert site.target.topology.nodes["n00"].labels == {"accelerator.topograph.run/domain": "nvl0"}


async def test_a_failed_fabric_is_carried_for_the_nodes_that_are_still_listed(site):
    await site.start(WHOLE, slurm=NAMES)
    site.slurm.nodes.remove("n15")
    view = await site.rescan(findings({}, DOMAINS | {"n00": "nvl1"}, fabric=Failure("no scan")))
    assert (view.placed, view.leaves) == (NAMES[:15], first(15, PATHS))
    assert (view.domains["n00"], view.state, view.error) == ("nvl1", "degraded", "fabric failed: no scan")


async def test_a_partial_fabric_places_and_moves_but_removes_nothing(site):
    await site.start(findings(PATHS))
    seen = Fabric({"n00": ("leaf1", "other"), "new": ("leaf2",)}, partial="timeouts")
    view = await site.rescan(findings({"n00": "", "new": ""}, fabric=seen))
    assert view.paths == {name: (leaf, "spine") for name, leaf in (PATHS | {"n00": "leaf1", "new": "leaf2"}).items()}


async def test_a_silent_node_keeps_its_place_under_its_leafs_new_parent(site):
    await site.start(findings(PATHS), slurm=NAMES)
    moved = {name: (leaf, "spine2") for name, leaf in PATHS.items() if name != "n00"}
    view = await site.rescan(findings(moved, silent=frozenset({"n00"})))
    assert (view.paths["n00"], view.state) == (("leaf0", "spine2"), "ok")


async def test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published(site):
    bad = {
        "a b": "leaf0",
        "-rf": "leaf0",
        "x\nSwitchName=evil": "leaf0",
        "stray": ("leaf0", "other"),
        "loop": ("s", "s"),
    }
    await site.start(WHOLE)
    view = await site.rescan(findings(PATHS | bad, DOMAINS))
    assert (view.placed, site.target.leaves, set(view.unplaced)) == (NAMES, PATHS, set(bad))
    assert "not a host name" in view.unplaced["-rf"]
    assert "under other for this node and under spine for others" in view.unplaced["stray"]
    assert "same switch twice" in view.unplaced["loop"]
