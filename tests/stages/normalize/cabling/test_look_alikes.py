"""Storage that looks like a rail, racks that look like kinds of node, and sound cables that look like the stray one."""

from itertools import product

import pytest

from pipeline.model.host_names import lettered
from stages.normalize.cabling.report import with_plan
from tests.support.halls import Hall, ends_of
from tests.support.inspection import faults_of, topology_of
from topocast.feed.plans import read_plans


def add_storage(hall, width, rate, servers):
    for index, host in enumerate(sorted({wire.host for wire in hall.wires if wire.host})):
        hall.connect(f"{host} mlx5_9", f"store{index // width}", rate)
    for server in range(servers):
        hall.connect(f"oss{server} mlx5_0", "store0", rate)
    for leaf, spine in product(sorted({w.upper for w in hall.wires if w.upper.startswith("store")}), "ab"):
        hall.connect(leaf, f"storespine-{spine}", rate)


def off_the_compute_fabric(hall):
    [fabric] = topology_of(hall).cabled
    return {name for switch, name in fabric.names.items() if fabric.subnet[switch] in fabric.second}


def rename(hall, name_of):
    for wire in hall.wires:
        wire.lower, wire.upper = name_of(wire.lower), name_of(wire.upper)


@pytest.mark.parametrize(
    ("width", "rate", "servers"), [(16, "4xNDR", 0), (16, "4xHDR", 4), (20, "4xHDR", 0), (20, "4xNDR", 4)]
)
def test_storage_leaves_that_nearly_follow_the_racks_are_no_rail(width, rate, servers):
    hall = Hall.built([[18, 18]], spines=2)
    add_storage(hall, width, rate, servers)
    assert faults_of(hall) == []
    assert {name[:5] for name in off_the_compute_fabric(hall)} == {"store"}


@pytest.mark.parametrize("sizes", [[18] * 3, [18] * 4, [18, 17, 18, 18]])
def test_storage_with_as_many_leaves_as_a_rail_is_told_by_how_they_are_filled(sizes):
    hall = Hall.built([sizes], spines=2)
    add_storage(hall, 20, "4xNDR", 0)
    assert faults_of(hall) == []
    assert {name[:5] for name in off_the_compute_fabric(hall)} == {"store"}


@pytest.mark.parametrize(("units", "strays"), list(product((2, 3, 4), (1, 2, 3, 8))))
def test_a_rail_with_stray_nodes_is_no_storage(units, strays):
    hall = Hall.built([[18] * units], spines=2)
    hosts = [f"gpu{number:03d}" for number in range(19 - strays, 19)]
    for host in hosts:
        hall.move(hall.wire(f"{host} mlx5_1"), "leaf-u2-r1")
    assert [(one.kind, *one.nodes) for one in faults_of(hall)] == [("miscabled", host) for host in hosts]
    assert not off_the_compute_fabric(hall)


@pytest.mark.parametrize("rails", [3, 4, 8])
@pytest.mark.parametrize("is_crossed", [False, True])
def test_rails_that_a_stray_uplink_joins_stay_one_fabric_with_the_others(rails, is_crossed):
    hall = Hall.built([[4, 4, 4]], rails, spines=3, width=1)
    if is_crossed:
        hall.cross(hall.wire("leaf-u1-r0"), hall.wire("leaf-u1-r1"))
    else:
        hall.move(hall.wire("leaf-u1-r0"), "spine-p0-r1-0")
    assert not off_the_compute_fabric(hall)


@pytest.mark.parametrize(("pods", "spines"), [([[4] * 3], 8), ([[4] * 6], 1), ([[4, 4], [4, 4]], 2)])
def test_storage_that_is_built_like_one_of_the_rails_under_shared_spines_is_no_rail(pods, spines):
    hall = Hall.built(pods, spines=spines, width=1, cores=1, per_rail=False)
    add_storage(hall, 4, "4xNDR", 0)
    assert {name[:5] for name in off_the_compute_fabric(hall)} == {"store"}


@pytest.mark.parametrize(("pods", "spines"), [([[2] * 4], 2), ([[2, 2], [2, 2]], 2), ([[2, 2], [2, 2]], 4)])
@pytest.mark.parametrize(("unit", "rail", "to_rail"), list(product((1, 2), (0, 1), (0, 1))))
def test_a_moved_uplink_is_the_one_that_is_blamed(pods, spines, unit, rail, to_rail):
    hall = Hall.built(pods, rails=2, spines=spines, width=1)
    hall.move(wire := hall.wire(f"leaf-u{unit}-r{rail}"), f"spine-p0-r{to_rail}-1")
    assert [(one.kind, ends_of(one)) for one in faults_of(hall)] == [("miscabled-uplink", wire.ends())]


@pytest.mark.parametrize(("unit", "pod"), [(1, 1), (2, 1), (4, 0), (5, 0)])
def test_the_plan_tells_which_of_two_uplinks_is_in_the_wrong_pod(unit, pod):
    hall = Hall.built([[2] * 3, [2] * 3], rails=1, spines=2, width=1)
    plan = read_plans([("plan", hall.ndt().encode())], {})
    hall.move(hall.wire(f"leaf-u{unit}-r0"), f"spine-p{pod}-r0-1")
    problems, _ = with_plan(topology_of(hall), faults_of(hall), plan)
    assert [one.kind for one in problems] == ["plan-wrong"]


def racks(letters):
    """Four hosts in each, of which the second rack's have three rails."""
    hall = Hall.built([[4] * len(letters)])
    hall.remove("leaf-u2-r3")
    rename(hall, lambda name: f"gpu-{letters[(int(name[3:6]) - 1) // 4]}{name[3:]}" if " " in name else name)
    return hall


def test_a_dead_leaf_is_found_among_racks_that_are_named_by_letter():
    assert [(one.kind, one.nodes[0]) for one in faults_of(racks("abc"))] == [("missing-leaf", "gpu-b005")]


@pytest.mark.parametrize("letters", ["ha", "ab", "hab", "abcca"])
def test_letters_that_may_be_kinds_of_gpu_are_not_compared(letters):
    assert faults_of(racks(letters)) == []


def test_a_lettered_rack_with_other_adapters_is_another_kind():
    hall = racks("abc")
    hall.models |= {wire.lower: "0x101b" if "gpu-b" in wire.lower else "0x1021" for wire in hall.wires if wire.host}
    assert faults_of(hall) == []


def test_the_letter_may_be_anywhere_in_the_name():
    assert lettered({"a-n", "b-n", "c-n", "d-n", "h-n", "login"}) == dict.fromkeys(["a-n", "b-n", "c-n", "d-n"], "?-n")


def with_serial_names(hall):
    switches = sorted({wire.upper for wire in hall.wires})
    rename(hall, lambda name: name if " " in name else f"ibsw-{switches.index(name):03d}")
    return hall


def test_a_core_with_one_pod_left_is_known_without_its_name():
    hall = Hall.built([[2, 2], [2, 2]], rails=2, spines=2, per_rail=False)
    wire = hall.wire("spine-p0-r0-0")
    with_serial_names(hall).wires.remove(wire)
    [problem] = faults_of(hall)
    assert (problem.kind, {device for device, _ in ends_of(problem)}) == ("missing-uplink", {wire.lower, wire.upper})


def test_a_spare_leaf_on_one_spine_is_no_core():
    hall = Hall.built([[2, 2], [2, 2]], rails=2, spines=2, per_rail=False)
    hall.connect("spine-p0-r0-0", "spare")
    assert faults_of(with_serial_names(hall)) == []
