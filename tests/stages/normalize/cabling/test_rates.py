"""Slow links across the fabric, and the planes of Quantum-X800."""

import re

import pytest

from pipeline.errors import InputError
from stages.normalize.cabling.comparison import compare_devices
from tests.support.fabrics import guid, switch_id
from tests.support.halls import Hall, ends_of
from tests.support.inspection import faults_of, topology_of
from tests.support.program import in_process
from tests.support.systems import with_systems
from topocast.config.cabling import link_rate

UNIT = tuple(f"gpu00{number}" for number in range(5, 9))


def slowed(test, models=None):
    hall = Hall.built([[4, 4, 4]])
    for wire in hall.wires:
        wire.rate = "4xHDR" if test(wire) else wire.rate
        if models and wire.host:
            hall.models[wire.lower] = models(wire)
    return hall


@pytest.mark.parametrize(
    ("test", "start", "nodes"),
    [
        (lambda wire: wire.host in UNIT, "leaf-u2-r0, leaf-u2-r1, leaf-u2-r2, leaf-u2-r3: 16 links", UNIT),
        (lambda wire: "-u2-" in wire.lower + wire.upper, "leaf-u2-r0, leaf-u2-r1, leaf-u2-r2, leaf-u2-r3: 48", UNIT),
        (lambda wire: wire.upper == "leaf-u2-r1", "leaf-u2-r1: 4 links", UNIT),
        (lambda wire: wire.upper == "spine-p0-r1-2", "spine-p0-r1-2: 6 links", ()),
    ],
)
def test_what_is_slow_as_a_whole_is_one_fault(test, start, nodes):
    [fault] = faults_of(slowed(test))
    assert (fault.kind, fault.message[: len(start)], fault.nodes) == ("slow-link", start, nodes)


@pytest.mark.parametrize("hosts", [UNIT, ("gpu005",)])
def test_the_adapters_model_tells_older_hosts_from_slow_ones(hosts):
    def is_slow(wire):
        return wire.host in hosts

    assert faults_of(slowed(is_slow, lambda wire: "0x101b" if is_slow(wire) else "0x1021")) == []
    assert [fault.nodes for fault in faults_of(slowed(is_slow, lambda _: "0x1021"))] == [hosts]


def test_a_wanted_rate_finds_what_all_share_and_spares_service_hosts():
    hall = Hall.built([[4, 4]], older=(1, 2))
    hall.add_service_hosts()
    assert faults_of(hall) == faults_of(hall, "4xHDR") == []
    assert [len(fault.nodes) for fault in faults_of(hall, link_rate("ndr"))] == [4, 4]


@pytest.mark.parametrize("text", ["fast", "4x", "4xZDR", "400"])
def test_a_rate_that_means_nothing_is_refused(text):
    with pytest.raises(InputError, match="such as 4xNDR"):
        link_rate(text)


@pytest.mark.parametrize("planes", [(1, 2, 3, 4), (1,), (3,)])
def test_four_chips_are_one_switch_whichever_planes_a_scan_sees(planes):
    hall = Hall.built([[4, 4, 4]], rails=2)
    capture = hall.xdr_capture(planes=planes)
    [fabric], [plain] = topology_of(capture).cabled, topology_of(hall).cabled
    assert {str(fabric.shown(one)) for one in fabric.each_cable()} == {str(plain.shown(c)) for c in plain.each_cable()}
    assert faults_of(capture, "4xXDR") == []


@pytest.mark.parametrize("lower", ["gpu002 mlx5_1", "leaf-u2-r0"])
def test_a_cable_that_has_lost_a_plane_is_one_slow_link(lower):
    hall = Hall.built([[4, 4, 4]], rails=2)
    [fault] = faults_of(hall.xdr_capture([(wire := hall.wire(lower), 1)]))
    assert (fault.kind, ends_of(fault), fault.cables[0].rate) == ("slow-link", wire.ends(), "3xXDR")


def test_a_dead_chip_is_one_fault_of_its_switch():
    [fault] = faults_of(Hall.built([[4, 4, 4]], rails=2).xdr_capture([("leaf-u2-r0", 1)]))
    assert fault.message.startswith("leaf-u2-r0: 12 links run at 3xXDR")


def test_switches_of_one_name_are_told_apart_by_their_system():
    capture = with_systems(Hall.built([[4, 4]], rails=2).xdr_capture())
    [fabric] = topology_of(re.sub("MF0;[^:]+:", "MF0;nvos:", capture)).cabled
    assert (len(fabric.trunks), {link.rate for link in fabric.each_cable()}) == (12, {"4xXDR"})


@pytest.mark.parametrize(
    ("rate", "met", "missed"), [("4xFDR", "56G", "100G"), ("4xQDR", "40G", "56G"), ("4xFDR10", "40G", "56G")]
)
def test_older_links_are_held_to_the_rate_that_they_were_sold_as(rate, met, missed):
    hall = Hall.built([[4]])
    for wire in hall.wires:
        wire.rate = rate
    assert (len(faults_of(hall, met)), len(faults_of(hall, missed))) == (0, 1)


@pytest.mark.parametrize("sizes", [[4, 4], [5, 4]])
def test_a_slow_unit_of_two_is_one_note(sizes):
    hall = Hall.built([sizes])
    for wire in hall.wires:
        wire.rate = "4xHDR" if "-u1-" in wire.lower + wire.upper else wire.rate
    [note] = compare_devices(*topology_of(hall).cabled)
    assert (note.kind, note.severity, len(note.nodes)) == ("slow-link", "note", sizes[0])


@pytest.mark.parametrize(
    ("model", "severities"), [("MQM9700", ["fault"]), ("MQM8700", []), ("", ["note"])], ids=["like", "older", "unknown"]
)
def test_a_slow_spine_of_two_is_judged_by_its_model(model, severities):
    hall = Hall.built([[4, 4, 4]], spines=2, per_rail=False)
    hall.models["spine-p0-r0-1"] = model
    for wire in hall.wires:
        wire.rate = "4xHDR" if wire.upper == "spine-p0-r0-1" else wire.rate
    problems = compare_devices(*topology_of(hall).cabled)
    assert [one.severity for one in problems] == severities
    assert all(len(one.cables) == 24 for one in problems)


@pytest.mark.parametrize("spines", [1, 2])
def test_a_spine_that_has_lost_a_chip_is_one_fault_however_few_there_are(spines):
    hall = Hall.built([[4, 4, 4]], rails=1, spines=spines, width=1)
    [fault] = faults_of(hall.xdr_capture([("spine-p0-r0-0", 2)]))
    assert fault.message.startswith("spine-p0-r0-0: 3 links run at 3xXDR")


def test_a_host_that_has_lost_a_plane_is_one_fault():
    hall = Hall.built([[4, 4, 4]])
    [fault] = faults_of(hall.xdr_capture([(f"gpu003 mlx5_{rail}", 2) for rail in range(4)]))
    assert fault.message.startswith("gpu003: 4 links run at 3xXDR")


@pytest.mark.parametrize("lost", [{"r0": (2, 3, 4), "r1": (1, 3, 4)}, {"r0": (2, 3, 4)}])
def test_subnets_that_were_scanned_on_different_planes_have_lost_none(lost):
    hall = Hall.built([[4, 4]], rails=2)
    unseen = [(wire, plane) for rail in lost for plane in lost[rail] for wire in hall.wires if rail in wire.upper]
    assert faults_of(hall.xdr_capture(unseen), "4xXDR") == []


@pytest.mark.parametrize(
    "seen", [{}, {"planes": (2,)}, {"lost": [("leaf-u1-r0", 1)]}], ids=["whole", "one plane", "first chip dead"]
)
def test_a_switch_has_one_id_whichever_chips_are_seen(seen):
    capture = Hall.built([[4, 4]], rails=2).xdr_capture(**seen)
    [fabric], [without] = topology_of(with_systems(capture)).cabled, topology_of(capture).cabled
    assert fabric.names == {switch_id(name): name for name in without.trunks}


@pytest.mark.parametrize("name", [f"0x{guid('leaf-u1-r0/U1')}", guid("leaf-u1-r0/U3"), switch_id("leaf-u1-r0/U4")])
def test_a_plan_may_name_a_switch_by_any_chip(name, tmp_path):
    hall = Hall.built([[4, 4]], rails=2)
    (tmp_path / "fabric.txt").write_text(with_systems(hall.xdr_capture()))
    (tmp_path / "plan.csv").write_text(hall.ndt().replace("LEAF-U1-R0", name))
    result = in_process("check", tmp_path / "fabric.txt", "--plan", tmp_path / "plan.csv")
    assert result.stdout.startswith("0 faults, 0 notes; 48 of 48")
