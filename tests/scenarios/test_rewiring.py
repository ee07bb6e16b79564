"""Names that stay put and scans with gaps."""

import random
from copy import deepcopy
from itertools import pairwise

import anyio
import pytest
from msgspec.structs import replace

from tests.support.fabrics import Layout
from tests.support.scripted import listing
from topocast.plugin import Findings


def scan(layout, silent=None, **more):
    """With `silent`, a partial scan in which those switches do not answer."""
    layout = deepcopy(layout)
    for switch in silent or ():
        layout.remove_switch(switch)
    cabling = replace(layout.cabling("" if silent is None else "timeouts"), **more)
    return Findings(cabling, inventory=listing(layout.hosts))


@pytest.fixture(params=["running", "restarted"])
def follow(request, site):
    """`await follow(scan, ...)` gives the topology that an engine is shown after each, whatever the guard thinks."""

    async def run(*scans):
        topologies = []
        for one in scans:
            if request.param == "restarted" or not topologies:
                await site.start(one, guard={"maxLoss": 1})
            if hold := (await site.rescan(one)).hold:
                assert (await site.accept(hold.id)).status == 200
                await anyio.sleep(0.1)
            topologies.append(site.target.topology)
        return topologies

    return run


def paths(topology):
    return {name: node.path for name, node in topology.nodes.items()}


def move(layout, host, unit, rails=4):
    for rail in range(rails):
        layout.plug([host], f"gpu-leaf-u{unit}-r{rail}", f"mlx5_{rail}")


@pytest.mark.parametrize("rails", [2, 4])
async def test_names_outlive_the_switches_they_came_from(follow, rails):
    whole = Layout.railed([[2, 2], [2, 2]], rails)
    broken = deepcopy(whole)
    for namesake in ("gpu-leaf-u1-r0", "gpu-spine-p0-r0-0", "gpu-core-r0-0"):
        broken.remove_switch(namesake)
    repaired = deepcopy(whole)
    repaired.remove_switch("gpu-leaf-u1-r0")
    repaired.plug(["gpu001", "gpu002"], "a-spare")
    repaired.join(["a-spare"], ["gpu-spine-p0-r0-1"])
    first, *later = await follow(scan(whole), scan(broken), scan(broken), scan(repaired), scan(whole))
    assert first.nodes["gpu001"].path == ("gpu-leaf-u1-r0", "gpu-spine-p0-r0-0", "gpu-core-r0-0")
    assert all(paths(topology) == paths(first) for topology in later)
    assert "gpu-leaf-u1-r0" not in later[0].groups["gpu-leaf-u1-r0"]


async def test_a_display_name_stays_too(follow):
    layout = Layout.railed([[2, 2]])
    names = {switch: switch.upper() for switch in layout.adapters.values()}
    whole = scan(layout, switch_names=names)
    layout.remove_switch("gpu-leaf-u1-r0")
    first, second = await follow(whole, scan(layout, switch_names=names))
    assert first.switch_names == second.switch_names == {f"gpu-leaf-u{n}-r0": f"GPU-LEAF-U{n}-R0" for n in (1, 2)}


async def test_a_lone_switch_that_is_replaced_has_its_new_name(follow):
    layout = Layout.railed([[2, 2]], rails=1)
    before = scan(layout)
    layout.plug(["gpu001", "gpu002"], "spare")
    layout.join(["spare"], ["gpu-spine-p0-r0-0"])
    assert (await follow(before, scan(layout)))[1].nodes["gpu001"].path == ("spare", "gpu-spine-p0-r0-0")


async def test_a_namesake_that_turns_up_elsewhere_gets_another_name(follow):
    layout = Layout.railed([[2, 2]])
    before = scan(layout)
    for host in ("gpu001", "gpu002"):
        del layout.adapters[host, "mlx5_0"]
    layout.plug(["cpu1", "cpu2"], "gpu-leaf-u1-r0")
    first, second, third = await follow(before, scan(layout), scan(layout))
    assert paths(first).items() < paths(second).items() == paths(third).items()
    assert second.nodes["cpu1"].path[0] == "gpu-leaf-u1-r0-2"


async def test_a_group_whose_nodes_are_all_renamed_keeps_its_name(follow):
    layout = Layout.railed([[2, 2]])
    whole = scan(layout)
    layout.remove_switch("gpu-leaf-u1-r0")
    broken = scan(layout)
    layout.adapters = {(host.replace("gpu", "new"), device): leaf for (host, device), leaf in layout.adapters.items()}
    assert (await follow(whole, broken, scan(layout)))[2].nodes["new001"].path[0] == "gpu-leaf-u1-r0"


@pytest.mark.parametrize("rails", [1, 2, 4])
@pytest.mark.parametrize("storage", [False, True])
async def test_whichever_switches_are_silent_nothing_changes(follow, rails, storage):
    layout, rng = Layout.railed([[3, 3], [3, 3]], rails), random.Random(rails)
    if storage:
        layout.plug(layout.hosts, "storage", "mlx5_9")
    if rails > 2:
        layout.plug(["gpu002"], "gpu-leaf-u2-r0")
    switches = sorted({switch for cable in layout.cables for switch in cable})
    gaps = [scan(layout, [switch for switch in switches if rng.random() < share]) for share in [0.2, 0.5, 0.7] * 8]
    first, *later = await follow(scan(layout), *gaps, scan(layout))
    assert all((paths(topology), topology.groups) == (paths(first), first.groups) for topology in later)


@pytest.mark.parametrize(("rails", "silent"), [(1, "u1-r0"), (1, "u3-r0"), (4, "u1-r1"), (4, "u2-r0")])
async def test_a_partial_scan_moves_a_node_that_it_saw_elsewhere(follow, rails, silent):
    layout = Layout.railed([[3, 3, 3]], rails)
    before = scan(layout)
    move(layout, "gpu001", 2, rails)
    first, second = await follow(before, scan(layout, [f"gpu-leaf-{silent}"]))
    assert paths(second) == paths(first) | {"gpu001": first.nodes["gpu004"].path}


async def test_one_moved_cable_moves_no_node_while_its_own_leaves_are_silent(follow):
    layout = Layout.railed([[3, 3]])
    before = scan(layout)
    layout.plug(["gpu001"], "gpu-leaf-u2-r0")
    first, second = await follow(before, scan(layout, [f"gpu-leaf-u1-r{rail}" for rail in range(4)]))
    assert paths(second) == paths(first)


async def test_a_partial_scan_adds_nodes_to_known_groups_and_new_leaves_under_known_spines(follow):
    small, grown = Layout.railed([[2, 2]]), Layout.railed([[2, 2, 2]])
    move(grown, "extra", 1)
    move(grown, "gpu004", 3)
    first, second = await follow(scan(small), scan(grown, ["gpu-leaf-u1-r0", "gpu-spine-p0-r0-0"]))
    new_leaf = dict.fromkeys(["gpu004", "gpu005", "gpu006"], ("gpu-leaf-u3-r0", "gpu-spine-p0-r0-0"))
    assert paths(second) == paths(first) | new_leaf | {"extra": first.nodes["gpu001"].path}


@pytest.mark.parametrize("seed", range(4))
async def test_any_series_of_scans_leaves_a_tree_that_slurm_can_load(follow, seed):
    rng, scans = random.Random(seed), []
    for _ in range(40):
        layout, switches = Layout(), [f"s{n}" for n in range(9)]
        for host in range(10):
            for rail in range(rng.randint(1, 2)):
                layout.plug([f"n{host}"], rng.choice(switches[: rng.choice([4, 4, 4, 9])]), str(rail))
        layout.cables = [tuple(rng.sample(switches, 2)) for _ in range(rng.randint(0, 9))]
        scans.append(scan(layout, rng.choice([None, [], rng.sample(switches, 2)])))
    for topology in await follow(*scans):
        found = set(paths(topology).values())
        edges = {edge for path in found for edge in pairwise((*path, None))}
        assert len(edges) == len(dict(edges))
        assert topology.groups.keys() == dict(edges).keys()
        assert not {path[0] for path in found} & {group for path in found for group in path[1:]}


async def test_a_pin_outlasts_its_leaf_and_invents_no_cable(follow):
    layout = Layout.railed([[3, 3]], rails=2)
    first, second = await follow(scan(layout, pins={"gpu001": "gpu-leaf-u2-r0"}), scan(layout, pins={"gpu001": ""}))
    assert paths(first) == paths(second)
    assert (first.nodes["gpu001"].path, first.links["gpu001"]) == (first.nodes["gpu004"].path, first.links["gpu002"])
