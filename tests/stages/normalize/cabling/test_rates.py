"""Slow links across the fabric, and the planes of Quantum-X800."""

import re

import pytest

from pipeline.errors import InputError
from tests.support.fabrics import guid
from tests.support.halls import Hall, ends_of
from tests.support.inspection import faults_of, topology_of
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
    def with_system(header):
        return f"sysimgguid=0x{guid(header[2])}\nswitchguid=0x{header[1]}\n{header[0]}"

    capture = re.sub(r'Switch\t65 "S-(\w+)".*;(.+):', with_system, Hall.built([[4, 4]], rails=2).xdr_capture())
    [fabric] = topology_of(re.sub("MF0;[^:]+:", "MF0;nvos:", capture)).cabled
    assert (len(fabric.trunks), {link.rate for link in fabric.each_cable()}) == (12, {"4xXDR"})
