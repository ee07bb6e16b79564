from collections import Counter

import pytest

from pipeline.model.cabling import Cabling, HostCable, Trunk
from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.normalize.cabling.comparison import compare_devices
from stages.normalize.cabling.rates import oversubscription
from stages.normalize.tiers import build_tiers
from tests.rig.provision import outside_file
from tests.support.fabrics import FACTORY, guid
from tests.support.halls import Hall
from tests.support.inspection import faults_of, topology_of
from tests.support.program import DATA


def told(problems):
    return [(problem.kind, *map(str, problem.cables)) for problem in problems]


def of_cabling(cabling):
    return compare_devices(build_tiers(cabling, set().union(*cabling.hosts.values())).cabled)


@pytest.mark.parametrize("case", ["director-line-boards", "service-hosts-false-alarm"])
def test_what_is_built_that_way_is_no_fault(case):
    assert of_cabling(cabling_of(parse_capture((DATA / "cases" / case / "fabric.txt").read_bytes(), case))) == []


def test_a_leaf_that_lacks_a_cable_to_a_director_is_still_found():
    hall = Hall.built([[4] * 6], rails=1, director=18)
    hall.wires.remove(hall.wire("leaf-u3-r0"))
    assert told(faults_of(hall)) == [("thin-uplink", "leaf-u3-r0 port 33 to core")]


def test_half_of_a_units_uplinks_are_one_problem():
    hall = Hall.built([[4, 4, 4]])
    hall.wires = [wire for wire in hall.wires if not (wire.lower.startswith("leaf-u2") and wire.lower_port % 2)]
    [problem] = faults_of(hall)
    assert (problem.kind, len(problem.cables), problem.nodes) == ("thin-uplink", 16, ())
    assert "leaf-u2-r0 port 33 to spine-p0-r0-0 port 3" in map(str, problem.cables)


def test_a_dead_spine_is_one_problem():
    hall = Hall.built([[4] * 8])
    hall.remove("spine-p0-r1-2")
    [problem] = faults_of(hall)
    assert "a switch above them is down" in problem.message
    assert {cable.ends[0].port for cable in problem.cables} == {37, 38}


def test_a_spine_that_has_lost_its_only_uplink_is_found():
    hall = Hall.built([[2, 2]] * 3, rails=1, cores=1)
    for spine in range(1, 4):
        hall.connect(f"core-{spine}-0", "core-0-0")
    hall.wires.remove(hall.wire("spine-p1-r0-2"))
    assert told(faults_of(hall)) == [("missing-uplink", "spine-p1-r0-2 port 201 to core-2-0")]


def test_crossed_uplinks_are_miscabled():
    hall = Hall.built([[4, 4, 4]])
    hall.cross(hall.wire("leaf-u1-r0"), hall.wire("leaf-u1-r1"))
    assert sorted(told(faults_of(hall))) == [
        ("miscabled-uplink", "leaf-u1-r0 port 33 to spine-p0-r1-0 port 1"),
        ("miscabled-uplink", "leaf-u1-r1 port 33 to spine-p0-r0-0 port 1"),
    ]


def test_a_whole_unit_with_crossed_rails_is_one_problem():
    hall = Hall.built([[3, 3, 3]])
    for host in ("gpu004", "gpu005", "gpu006"):
        hall.cross(hall.wire(f"{host} mlx5_0"), hall.wire(f"{host} mlx5_2"))
    assert [(one.kind, one.nodes) for one in faults_of(hall)] == [("swapped-rails", ("gpu004", "gpu005", "gpu006"))]


@pytest.mark.parametrize("names", [("HCA-1", "HCA-2", "HCA-3", "HCA-4"), ("mlx5_1", "mlx5_2", "mlx5_3", "mlx5_4")])
def test_adapters_that_are_numbered_otherwise_are_not_crossed(names):
    hall = Hall.built([[6, 6]])
    hall.descriptions = {f"gpu002 mlx5_{rail}": f"gpu002 {name}" for rail, name in enumerate(names)}
    assert faults_of(hall) == []


def test_uplinks_that_do_not_divide_evenly_are_no_fault_until_one_is_gone():
    hall = Hall.built([[4] * 6], rails=1, spines=3, width=3)
    for unit in range(6):
        hall.wires.remove(hall.wire(f"leaf-u{unit + 1}-r0", f"spine-p0-r0-{unit % 3}"))
    assert faults_of(hall) == []
    hall.wires.remove(hall.wire("leaf-u1-r0", "spine-p0-r0-1"))
    assert [(one.kind, len(one.cables)) for one in faults_of(hall)] == [("thin-uplink", 1)]


def test_a_half_sized_unit_may_have_half_the_uplinks():
    hall = Hall.built([[8, 8, 4]])
    hall.wires = [wire for wire in hall.wires if not (wire.lower.startswith("leaf-u3") and wire.lower_port % 2)]
    assert faults_of(hall) == []


def test_an_unnamed_adapter_is_about_itself_and_is_no_missing_rail():
    hall = Hall.built([[4, 4]])
    hall.descriptions["gpu002 mlx5_1"] = FACTORY
    [problem] = faults_of(hall)
    assert told([problem]) == [("unnamed-adapter", f"0x{guid('gpu002 mlx5_1')} port 1 to leaf-u1-r1 port 2")]
    assert (problem.nodes, "probably gpu002 mlx5_1" in problem.message) == ((), True)


def test_on_ethernet_a_slow_management_port_is_no_fault_but_a_slow_rail_is():
    cables = [
        HostCable(f"{switch}{number // 4}", f"swp{number}", f"n{number}", port, rate)
        for number in range(8)
        for switch, port, rate in (("leaf", "eth1", "100G" if number == 5 else "400G"), ("oob", "eno1", "1G"))
    ]
    hosts = {}
    for cable in cables:
        hosts.setdefault(cable.switch, []).append(cable.host)
    trunks = [Trunk(f"leaf{number}", "swp49", "spine", f"swp{number}", "400G") for number in range(2)]
    found = of_cabling(Cabling(hosts, {"spine": ["leaf0", "leaf1"]}, cables=cables + trunks))
    assert told(found) == [("slow-link", "n5 eth1 to leaf1 swp5")]


def test_oversubscription_is_bandwidth_down_to_up():
    hall = Hall.built([[16, 8], [8, 8]], rails=2, older=(2,))
    topology = topology_of(hall)
    ratios = oversubscription(topology.cabled, topology.groups)
    assert [[ratios.get(group) for group in topology.nodes[name].path] for name in ("gpu001", "gpu017", "gpu025")] == [
        [2, 1.5, None],
        [1, 1.5, None],
        [1, 2, None],
    ]


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("selene-compute", {"thin-uplink": 13, "missing-uplink": 15}),
        ("selene-storage", {"missing-uplink": 7}),
        ("hwloc-plafrim", {"thin-uplink": 1, "slow-link": 1}),
        ("topograph-example", {"missing-uplink": 9, "thin-uplink": 5, "swapped-rails": 1, "missing-leaf": 1}),
    ],
)
def test_the_faults_of_real_fabrics(name, faults):
    found = of_cabling(cabling_of(parse_capture(outside_file(f"fabrics/public/{name}.txt").read_bytes(), name)))
    assert Counter(problem.kind for problem in found if problem.severity == "fault") == faults
