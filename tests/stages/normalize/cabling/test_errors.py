"""Error counters count by growth."""

import pytest

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.counters import parse_counters
from stages.normalize.cabling.link_errors import ErrorWatch
from stages.normalize.cabling.problem_list import Criteria
from stages.normalize.cabling.site import Site
from tests.support.halls import Hall, ends_of
from tests.support.inspection import topology_of
from tests.support.systems import with_systems

HALL = Hall.built([[4, 4]], rails=2)
TOPOLOGY = topology_of(HALL)
# Both rails in one subnet.
JOINED = topology_of(Hall.built([[4, 4]], rails=2, per_rail=False))
DOWN = "LinkDownedCounter == 1"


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
    assert [one.severity for one in problems(HALL.counters(), HALL.counters(downed[:1]), topology=JOINED)] == ["fault"]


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


@pytest.mark.parametrize(
    ("errors", "faults"), [([12], 0), ([40000], 1), ([12, 3], 0), ([40000, 3], 1), ([40000, 65535], 0)]
)
def test_a_restart_explains_few_errors_or_those_that_its_other_links_have_too(errors, faults):
    hall = Hall.built([[4, 4]], rails=len(errors))
    after = [(f"leaf-u1-r{rail}", 2, DOWN, f"SymbolErrorCounter == {n}") for rail, n in enumerate(errors)]
    found = problems(hall.counters(), hall.counters(after), topology=topology_of(hall))
    assert [one.nodes for one in found if one.severity == "fault"] == [("gpu002",)] * faults


def test_a_restart_is_known_by_the_links_that_could_show_it():
    hall = Hall.built([[4, 4]], rails=2, per_rail=False)
    for number in range(1, 9):
        hall.connect(f"gpu00{number} mlx5_9", "storage")
    downed = [(f"leaf-u1-r{rail}", 2, DOWN) for rail in (0, 1)]
    assert problems(hall.counters(), hall.counters(downed), topology=topology_of(hall)) == []


@pytest.mark.parametrize(
    ("topology", "others", "failures"),
    [(TOPOLOGY, [], 0), (JOINED, [], 1), (JOINED, [("leaf-u1-r1", 2, "LinkDownedCounter == 255")], 0)],
    ids=["another subnet", "no answer", "at its ceiling"],
)
def test_a_link_that_went_down_is_a_note_if_its_hosts_other_link_cannot_tell(topology, others, failures):
    after = HALL.counters([*others, ("leaf-u1-r0", 2, DOWN)], failures)
    found = problems(HALL.counters(others), after, topology=topology)
    assert ({one.severity for one in found}, "may be a restart" in found[0].message) == ({"note"}, True)


def test_a_providers_own_reading_covers_every_subnet():
    watch = ErrorWatch()
    for errors in ([], [("leaf-u1-r0", 2, DOWN)]):
        counters = parse_counters(HALL.counters(errors).encode(), "errors.txt")
        [fabric] = topology_of(HALL, counters=counters).cabled
        watch.read(fabric, counters)
    assert [one.severity for one in watch.problems(fabric)] == ["fault"]


def test_each_plane_counts_by_itself():
    def read(*errors):
        return HALL.counters([(f"leaf-u1-r{rail}/U{plane}", 2, count) for rail, plane, count in errors])

    topology = topology_of(HALL.xdr_capture())
    restart = [(rail, plane, DOWN) for rail in (0, 1) for plane in (1, 2, 3, 4)]
    assert problems(read(), read(*restart), topology=topology) == []
    full, few = (0, 3, "SymbolErrorCounter == 65535"), (0, 2, "SymbolErrorCounter == 3")
    [note] = problems(read(full, few), read(full, few), topology=topology)
    assert (note.severity, "ceiling" in note.message) == ("note", True)
    [fault] = problems(read(full), read(full, few), topology=topology)
    assert "grew by 3" in fault.message


def test_old_errors_on_a_plane_that_comes_into_view_have_not_grown():
    watch = ErrorWatch()
    for plane in (1, 2):
        [fabric] = topology_of(with_systems(HALL.xdr_capture(planes=(plane,)))).cabled
        watch.read(fabric, parse_counters(symbols(7, f"leaf-u1-r0/U{plane}").encode(), "errors.txt"))
    assert [one.severity for one in watch.problems(fabric)] == ["note"]
