import random
import sys
from itertools import pairwise

import pytest
from msgspec.structs import replace

from pipeline.model.cabling import Cabling
from stages.normalize.tiers import build_tiers
from tests.support.fabrics import FACTORY, Layout, inspected, tiers_of


def build(layout, nodes=None):
    return inspected(build_tiers(layout.cabling(), nodes or layout.hosts))


def assert_recovered(layout, nodes=None):
    fabric = build(layout, nodes)
    assert tiers_of(fabric.paths) == layout.tiers
    return fabric


def kinds(fabric):
    return [(problem.kind, *problem.nodes) for problem in fabric.problems]


def add_storage(layout, hosts, links, width=1000, spines=0):
    for link in range(links):
        for start in range(0, len(hosts), width):
            layout.plug(hosts[start : start + width], f"store-{link}-{start}", f"mlx5_9{link}")
            layout.join([f"store-{link}-{start}"], [f"store-spine-{n}" for n in range(spines)])


@pytest.mark.parametrize("pods", [[[3]], [[1, 1]], [[3, 1, 2]], [[2, 2], [3, 3]], [[4], [2, 2]], [[2], [2]]])
@pytest.mark.parametrize("rails", [1, 2, 8])
@pytest.mark.parametrize("style", [{}, {"per_rail": False}, {"planes": True}])
def test_a_healthy_fabric_is_recovered_and_has_no_problems(pods, rails, style):
    assert not assert_recovered(Layout.railed(pods, rails, **style)).problems


def test_groups_and_links_name_the_real_switches():
    fabric = build(Layout.railed([[1, 1]], rails=2, spines=1))
    assert fabric.paths["gpu002"] == ("gpu-leaf-u2-r0", "gpu-spine-p0-r0-0")
    assert fabric.links["gpu002"] == fabric.groups["gpu-leaf-u2-r0"] == ("gpu-leaf-u2-r0", "gpu-leaf-u2-r1")
    assert fabric.groups["gpu-spine-p0-r0-0"] == ("gpu-spine-p0-r0-0", "gpu-spine-p0-r1-0")


@pytest.mark.parametrize("pods", [[[4, 4]], [[5, 3]], [[7, 1]], [[4, 4, 4]], [[3, 3], [3, 3]], [[6, 2], [2, 2]]])
@pytest.mark.parametrize(("rails", "links"), [(1, 1), (2, 1), (2, 2), (4, 2), (4, 3), (4, 4)])
@pytest.mark.parametrize(("width", "spines"), [(1000, 0), (1000, 2), (6, 8)])
@pytest.mark.parametrize("servers_are_nodes", [False, True])
def test_a_storage_fabric_shapes_nothing(pods, rails, links, width, spines, servers_are_nodes):
    layout = Layout.railed(pods, rails)
    nodes = layout.hosts
    add_storage(layout, nodes, links, width, spines)
    layout.plug(["oss1", "oss2"], "store-0-0")
    fabric = build(layout, None if servers_are_nodes else nodes)
    assert tiers_of({name: fabric.paths[name] for name in nodes}) == layout.tiers
    assert servers_are_nodes or not fabric.problems


@pytest.mark.parametrize("sizes", [[4, 4], [5, 3]])
def test_a_host_with_more_storage_links_than_living_rails_stays_in_its_unit(sizes):
    layout = Layout.railed([sizes], rails=2)
    add_storage(layout, layout.hosts, 2)
    del layout.adapters["gpu007", "mlx5_0"]
    assert kinds(assert_recovered(layout)) == [("missing-rail", "gpu007")]


def test_a_storage_leaf_under_the_same_spines_fuses_nothing():
    layout = Layout.railed([[5, 3]], rails=1)
    add_storage(layout, layout.hosts, 1)
    layout.join(["store-0-0"], ["gpu-spine-p0-r0-0", "gpu-spine-p0-r0-1"])
    assert not assert_recovered(layout).problems


def test_storage_leaves_that_follow_the_units_do_not_fuse_the_pods():
    layout = Layout.railed([[3, 3], [3, 3]], rails=2)
    add_storage(layout, layout.hosts, 1, width=3, spines=8)
    assert not assert_recovered(layout).problems


def test_two_fabrics_that_share_only_storage_get_no_common_root():
    east, west = Layout.railed([[2, 2]], prefix="east"), Layout.railed([[2, 2]], prefix="west")
    east.adapters |= west.adapters
    east.cables += west.cables
    east.tiers = [one + other for one, other in zip(east.tiers, west.tiers, strict=True)]
    add_storage(east, east.hosts, 1)
    assert_recovered(east)


@pytest.mark.parametrize(
    ("sizes", "host", "leaf"), [([4, 4], 4, "u2"), ([4, 4], 5, "u1"), ([6, 3], 3, "u2"), ([2, 2], 2, "u2")]
)
def test_a_two_rail_tie_goes_with_the_neighbours_or_the_smaller_unit(sizes, host, leaf):
    layout = Layout.railed([sizes], rails=2)
    layout.plug([f"gpu00{host}"], f"gpu-leaf-{leaf}-r1", "mlx5_1")
    assert kinds(assert_recovered(layout)) == [("miscabled", f"gpu00{host}")]


@pytest.mark.parametrize("sizes", [[1, 1], [1, 4], [2, 2], [2, 1], [3, 3]])
@pytest.mark.parametrize("swap", [False, True])
def test_a_stray_cable_never_fuses_tiny_units(sizes, swap):
    layout = Layout.railed([sizes])
    layout.plug(["gpu001"], "gpu-leaf-u2-r0")
    if swap:
        layout.plug(layout.hosts[-1:], "gpu-leaf-u1-r0")
    assert_recovered(layout)


@pytest.mark.parametrize("size", [2, 3, 4, 8])
@pytest.mark.parametrize("unnamed", [False, True])
def test_one_named_adapter_is_enough_even_for_half_of_a_unit(size, unnamed):
    layout = Layout.railed([[size, size]])
    for adapter in [(host, f"mlx5_{rail}") for host in layout.hosts[: size // 2] for rail in (1, 2, 3)]:
        if unnamed:
            layout.descriptions[adapter] = FACTORY
        else:
            del layout.adapters[adapter]
    assert_recovered(layout)


def test_a_unit_whose_hosts_each_name_another_adapter_holds_together_by_one_rail():
    layout = Layout.railed([[3, 3]])
    for number, host in enumerate(layout.hosts[:3], 1):
        layout.descriptions |= {(host, f"mlx5_{rail}"): FACTORY for rail in {1, 2, 3} - {number}}
    assert_recovered(layout)


@pytest.mark.parametrize(
    ("pods", "cut"),
    [([[2, 2, 2]], [(1, 0), (3, 1)]), ([[2, 2, 2], [2, 2]], [(1, 0), (3, 1)]), ([[2] * 6], [(1, 0), (2, 0), (4, 1)])],
)
def test_thinly_meshed_spines_are_one_group(pods, cut):
    layout = Layout.railed(pods, rails=1)
    for unit, spine in cut:
        layout.cables.remove((f"gpu-leaf-u{unit}-r0", f"gpu-spine-p0-r0-{spine}"))
    assert {problem.switches[0] for problem in assert_recovered(layout).problems} >= {"gpu-leaf-u1-r0"}


def test_an_uplink_into_another_pod_is_reported_and_fuses_nothing():
    layout = Layout.railed([[2, 2], [2, 2]])
    layout.cables.remove(("gpu-leaf-u1-r0", "gpu-spine-p0-r0-0"))
    layout.join(["gpu-leaf-u1-r0"], ["gpu-spine-p1-r0-0"])
    problems = {problem.kind: problem.switches for problem in assert_recovered(layout).problems}
    assert problems["miscabled-uplink"] == ("gpu-leaf-u1-r0", "gpu-spine-p1-r0-0")


@pytest.mark.parametrize("pods", [[[3, 3, 3]], [[3, 3], [3, 3]]])
@pytest.mark.parametrize("rails", [1, 4])
@pytest.mark.parametrize("where", ["one spine", "every spine", "cores"])
def test_service_nodes_on_spines_leave_the_others_as_they_were(pods, rails, where):
    layout = Layout.railed(pods, rails, per_rail=False)
    nodes = layout.hosts
    upper = sorted({switch for _, switch in layout.cables if ("core" if where == "cores" else "spine") in switch})
    for number, switch in enumerate(upper[: 1 if where == "one spine" else None]):
        layout.plug([f"ufm{number}"], switch)
    fabric = build(layout)
    assert tiers_of({name: fabric.paths[name] for name in nodes}) == layout.tiers
    assert len({(len(path), path[-1]) for path in fabric.paths.values()}) == 1
    assert set(kinds(fabric)) == {("node-on-spine", name) for name in set(layout.hosts) - set(nodes)}


def test_a_compute_cable_in_a_spine_is_miscabled():
    layout = Layout.railed([[3, 3], [3, 3]])
    layout.plug(["gpu002"], "gpu-spine-p0-r0-0")
    assert kinds(assert_recovered(layout)) == [("miscabled", "gpu002")]


def test_a_leaf_without_nodes_adds_no_tier():
    layout = Layout.railed([[3, 3], [3, 3]], rails=1)
    nodes = layout.hosts
    layout.plug(["oss1"], "aaa-storage")
    layout.join(["aaa-storage"], ["gpu-spine-p0-r0-0", "gpu-spine-p0-r0-1"])
    assert not any("aaa-storage" in switches for switches in assert_recovered(layout, nodes).groups.values())


def test_leaves_joined_only_to_each_other_get_a_root():
    fabric = build_tiers(Cabling({"a": ["n1", "n2"], "b": ["n3"]}, {"a": ["b", "a"]}), ["n1", "n2", "n3"])
    assert fabric.paths == {"n1": ("a", "a-root"), "n2": ("a", "a-root"), "n3": ("b", "a-root")}
    assert fabric.groups["a-root"] == ("a", "b")


def test_a_leaf_behind_other_leaves_goes_under_their_spines():
    layout = Layout.railed([[3, 3, 3, 3]], rails=1)
    layout.cables = [cable for cable in layout.cables if cable[0] < "gpu-leaf-u3"]
    layout.cables += [("gpu-leaf-u3-r0", "gpu-leaf-u2-r0"), ("gpu-leaf-u4-r0", "gpu-leaf-u3-r0")]
    assert_recovered(layout)


def test_a_dead_leaf_is_reported():
    layout = Layout.railed([[2, 2, 2]])
    layout.remove_switch("gpu-leaf-u2-r1")
    assert kinds(assert_recovered(layout)) == [("missing-leaf", "gpu003", "gpu004")]


@pytest.mark.parametrize(("trim", "left"), [(1, 2), (5, 1)])
def test_outer_tiers_can_be_trimmed(trim, left):
    layout = Layout.railed([[2, 2], [2, 2]])
    fabric = build_tiers(replace(layout.cabling(), trim_tiers=trim), layout.hosts)
    assert tiers_of(fabric.paths) == layout.tiers[:left]
    assert fabric.groups.keys() == set().union(*fabric.paths.values())


def test_a_spine_with_one_leaf_left_is_still_reported():
    layout = Layout.railed([[2, 2]], rails=1)
    cable = layout.cables.pop()
    assert [problem.switches for problem in assert_recovered(layout).problems] == [cable]


def test_display_names_pass_through_unless_two_groups_share_one():
    cabling = Cabling({"1": ["a"], "2": ["b"], "3": ["c"]}, switch_names={"1": "x", "2": "x", "3": "y", "4": "z"})
    assert build_tiers(cabling, "abc").switch_names == {"3": "y"}


def test_every_node_without_a_path_has_a_reason():
    cabling = Cabling({"s": ["a", "b.x", "b.y"]}, reasons={"d": "it did not answer"}, partial="timeouts")
    fabric = build_tiers(cabling, "abcd")
    assert (list(fabric.paths), fabric.partial, fabric.reasons["d"]) == (["a"], "timeouts", "it did not answer")
    assert "b.x, b.y" in fabric.reasons["b"]
    assert "no adapter on the fabric carries this name" in fabric.reasons["c"]


@pytest.mark.parametrize("seed", range(10))
def test_any_graph_gives_a_forest_whatever_its_order(seed):
    rng = random.Random(seed)
    for _ in range(100):
        switches, nodes = [f"s{n}" for n in range(rng.randint(1, 14))], [f"n{n}" for n in range(rng.randint(1, 16))]
        hosts = {switch: rng.choices(nodes, k=rng.randint(0, 5)) for switch in switches if rng.random() < 0.6}
        peers = {switch: rng.choices(switches, k=rng.randint(0, 3)) for switch in switches}
        fabric = build_tiers(cabling := Cabling(hosts, peers), nodes)
        assert fabric.paths.keys() == set().union(*hosts.values()) == set(nodes) - fabric.reasons.keys()
        paths = set(fabric.paths.values())
        edges = {edge for path in paths for edge in pairwise((*path, None))}
        assert len(edges) == len(dict(edges)) == len(fabric.groups)
        assert not {path[0] for path in paths} & {group for path in paths for group in path[1:]}
        backwards = [{key: items[::-1] for key, items in reversed(side.items())} for side in (hosts, peers)]
        again = build_tiers(replace(cabling, hosts=backwards[0], peers=backwards[1]), nodes[::-1])
        assert replace(again, cabled=None) == replace(fabric, cabled=None)
        assert all(fabric.paths.keys() >= set(problem.nodes) for problem in inspected(fabric).problems)


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize(("size", "rails"), [(1, 1), (2, 1), (2, 2)])
@pytest.mark.parametrize("is_uplinked", [False, True])
def test_one_large_switch_over_many_small_groups_takes_linear_work(size, rails, is_uplinked):
    def work(groups):
        layout = Layout.railed([[size] * groups], rails)
        add_storage(layout, layout.hosts, 1, width=10_000)
        layout.join(["store-0-0"] * is_uplinked, ["gpu-spine-p0-r0-0"])
        return lines_run(lambda: build(layout))

    assert work(200) < 5.5 * work(40)
