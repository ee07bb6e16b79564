"""Error counters count by growth."""

import pytest

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.counters import parse_counters
from stages.normalize.cabling.problem_list import Criteria
from stages.normalize.cabling.site import Site
from tests.support.halls import Hall, ends_of
from tests.support.inspection import topology_of

HALL = Hall.built([[4, 4]], rails=2)
TOPOLOGY = topology_of(HALL)


def problems(*texts, topology=TOPOLOGY):
    readings = [parse_counters(text.encode(), "errors.txt") for text in texts]
    return Site().check(topology, [], Criteria(counters=readings))[0]


def symbols(count, device="leaf-u1-r0", port=2):
    return HALL.counters([(device, port, f"SymbolErrorCounter == {count}")] * bool(count))


@pytest.mark.parametrize(
    ("counts", "severity", "words"),
    [
        ([7], "note", "is 7"),
        ([7, 20], "fault", "grew by 13"),
        ([0, 3], "fault", "grew by 3"),
        ([7, 20, 20], "fault", "grew by 13"),
        ([900, 4], "note", "was reset"),
        ([900, 4, 6], "fault", "grew by 2"),
        ([65535, 65535], "note", "ceiling"),
        ([65000, 65535], "fault", "ceiling"),
    ],
)
def test_only_growth_is_a_fault(counts, severity, words):
    [problem] = problems(*map(symbols, counts))
    assert (problem.kind, problem.severity, problem.nodes) == ("link-errors", severity, ("gpu002",))
    assert (words in problem.message, ends_of(problem)) == (True, HALL.wire("gpu002 mlx5_0").ends())


@pytest.mark.parametrize("lower", ["gpu002 mlx5_0", "leaf-u2-r1"])
def test_errors_at_both_ends_are_one_fault(lower):
    wire = HALL.wire(lower)
    ends = [(wire.lower, wire.lower_port, "PortRcvErrors == 5"), (wire.upper, wire.upper_port, "PortRcvErrors == 9")]
    [fault] = problems(HALL.counters(), HALL.counters(ends))
    assert (ends_of(fault), f"at {wire.upper} grew by 9" in fault.message) == (wire.ends(), True)


def test_old_errors_congestion_and_a_restart_are_no_problem():
    assert problems(symbols(7), symbols(7)) == []
    busy = [("leaf-u1-r0", 2, "PortXmitWait == 99999", "PortXmitDiscards == 12", "VL15Dropped == 3")]
    assert problems(HALL.counters(), HALL.counters(busy)) == []
    downed = [(f"leaf-u1-r{rail}", 2, "LinkDownedCounter == 2") for rail in (0, 1)]
    assert problems(HALL.counters(), HALL.counters(downed)) == []
    assert [one.severity for one in problems(HALL.counters(), HALL.counters(downed[:1]))] == ["fault"]


def test_a_port_that_may_not_have_answered_before_has_not_grown():
    assert [one.severity for one in problems(HALL.counters(failures=2), symbols(7))] == ["note"]


def test_the_errors_of_a_plane_are_those_of_its_cable():
    topology = topology_of(HALL.xdr_capture())
    [fault] = problems(symbols(0), symbols(4, "leaf-u1-r0/U3"), topology=topology)
    assert ends_of(fault) == HALL.wire("gpu002 mlx5_0").ends()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not the output of ibqueryerrors"),
        (symbols(7).partition("##")[0], "is cut off"),
        (HALL.counters(failures=999), "no port answered"),
        (symbols(7, "elsewhere"), "none of the ports in the counters is on this fabric"),
    ],
)
def test_a_bad_reading_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        problems(text)
