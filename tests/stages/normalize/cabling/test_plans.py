import io
import re
from datetime import date

import openpyxl
import pytest

from pipeline.errors import InputError
from pipeline.model.cabling import Cabling, HostCable
from pipeline.model.topology import Topology
from stages.normalize.cabling.comparison import compare_devices
from stages.normalize.cabling.plans.model import PlanSummary
from stages.normalize.cabling.report import with_plan
from stages.normalize.tiers import build_tiers
from tests.support.fabrics import FACTORY
from tests.support.halls import Hall
from tests.support.inspection import topology_of
from tests.support.program import DATA
from topocast.feed.plans import read_plans

NDT, P2P, DOT = ((DATA / "plans" / name).read_text() for name in ("ndt.csv", "p2p.csv", "topology.dot"))


def small_hall():
    """The fabric of the plans in `tests/data/plans`."""
    return Hall.built([[2, 2]], rails=2, spines=1, width=2, director=6)


def plan_of(*files):
    return read_plans([("plan", file if isinstance(file, bytes) else file.encode()) for file in files], {})


def check(hall, *files, partial=""):
    topology = topology_of(hall, partial)
    return with_plan(topology, compare_devices(*topology.cabled), plan_of(*files))


def workbook(*sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Cover sheet"])
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


ROWS = [[float(cell) if cell.isdigit() else cell for cell in line.split(",")] for line in P2P.splitlines()]
BACKWARDS = "EndDevice,EndPort,StartDevice,StartPort\n" + small_hall().ndt().partition("\n")[2]
SAVED = {
    "NDT": [NDT],
    "P2P": [P2P],
    "a workbook of two sheets, with a title": [workbook([["Hall 1"], [], *ROWS[:5]], [ROWS[0], *ROWS[5:]])],
    "from both ends, in two files": [NDT, BACKWARDS],
    "with a first column and the long heading": [
        "".join(f"x,{line}\n" for line in NDT.replace("#", "#Fields:").splitlines())
    ],
    "semicolons, spaces and CRLF": [NDT.replace(",", " ; ").replace("\n", "\r\n")],
    "UTF-16 with tabs": [P2P.replace(",", "\t").encode("utf-16")],
    "a Windows code page": [f"Salle câblée\n{P2P}".encode("cp1252")],
    "numbers as Excel exports them": [P2P.replace(",1,", ",1.0,").replace(",2\n", ",2.0\n")],
    "numbers in the scientific format": [P2P.replace(",1,", ",1.00E+00,").replace(",2\n", ",2E+0\n")],
    "a blade without its zero, and full host names": [
        NDT.replace("Blade 0", "Blade ").replace("gpu001,", "GPU001.site,")
    ],
    "whole descriptions": [NDT.replace("LEAF-U1-R0", "MF0;leaf-u1-r0:MQM9700/U1")],
    "full-width letters and a NUL": [P2P.replace("gpu001", "\uff47pu001").replace("gpu002", "gpu002\0")],
    "adapters by their default names": [NDT.replace("mlx5_0", "HCA-1")],
    "no final line break": [P2P.rstrip()],
    "two files joined": [P2P + P2P],
}


@pytest.mark.parametrize("how", SAVED)
def test_a_plan_as_people_save_it_matches_its_fabric(how):
    assert check(small_hall(), *SAVED[how]) == ([], PlanSummary(16, 16))


def test_a_graph_of_the_hosts_leaves_the_trunks_as_notes_but_not_those_inside_a_director():
    hosts_only = "".join(line for line in DOT.splitlines(True) if "CORE" not in line).replace(
        ";", ' [LLDP="a -- b"]; // ok'
    )
    problems, summary = check(small_hall(), hosts_only)
    assert (summary, {(one.kind, one.severity) for one in problems}) == (PlanSummary(8, 8), {("plan-extra", "note")})
    assert sum(len(one.cables) for one in problems) == 8


@pytest.mark.parametrize(
    "text",
    [
        "Source,Rack,Port,Destination,Rack,Port\nleaf,r1,7,spine,r2,9\n",
        "Destination,Rack,Port,Source,Rack,Port\nspine,r2,9,leaf,r1,7\n",
        "Name,Destination,Rack,Port,Source,Rack,Port\ncable1,spine,r2,9,leaf,r1,7\n",
        "Port,Rack,Destination,Port,Rack,Source\n9,r2,spine,7,r1,leaf\n",
        "Rack,Z Device,Port,Rack,A Device,Port\nr2,spine,9,r1,leaf,7\n",
        "To Name,Port,To Rack,From Name,Port,From Rack\nspine,9,r2,leaf,7,r1\n",
        "Peer Device,Peer Port,Peer Rack,Device,Port,Rack\nspine,9,r2,leaf,7,r1\n",
    ],
)
def test_ports_and_racks_go_with_their_device_whichever_end_comes_first(text):
    [cable] = plan_of(text).cables
    ends = {(cable.device, cable.port, cable.location), (cable.far_device, cable.far_port, cable.far_location)}
    assert ends == {("leaf", "7", "r1"), ("spine", "9", "r2")}


def test_a_port_that_looks_like_a_date_is_a_port_among_others_of_its_kind():
    plan = plan_of("StartDevice,StartPort,EndDevice,EndPort\nleaf,1/1/2,n1,eth0\nleaf,1/1/26,n2,eth0\n")
    assert [cable.port for cable in plan.cables] == ["1/1/2", "1/1/26"]


def test_an_ethernet_plan_matches_by_interface():
    cables = [HostCable("id1", f"swp1s{number}", f"n{number}", "eth0") for number in range(2)]
    fabric = build_tiers(Cabling({"id1": ["n0", "n1"]}, descriptions={"id1": "leaf-07"}, cables=cables), ["n0", "n1"])
    text = "A-Rack,A-U,A-Node Name,A-Type,A-Port,Z-Rack,Z-RU,Z-Node Name,Z-Type,Z-Port\n"
    text += "r1,4,n0,host,eth0,r2,40,LEAF-07,switch,swp1s0\nr1,5,n1,host,eth0,r2,40,LEAF-07,switch,swp1s3\n"
    [problem], summary = with_plan(Topology(cabled=(fabric.cabled,)), [], plan_of(text))
    assert (summary, problem.kind, problem.nodes) == (PlanSummary(2, 1), "plan-wrong", ("n1",))
    assert [(str(end), end.location) for end in problem.cables[0].ends] == [
        ("n1 eth0", "r1 U5"),
        ("leaf-07 swp1s1", "r2 U40"),
    ]


@pytest.mark.parametrize("form", [Hall.ndt, Hall.capture])
@pytest.mark.parametrize(
    "crossed", [("gpu001 mlx5_0", "gpu001 mlx5_1"), ("gpu001 mlx5_0", "gpu006 mlx5_0"), ("leaf-u1-r0", "leaf-u2-r1")]
)
def test_two_crossed_cables_are_one_problem(form, crossed):
    hall = Hall.built([[4, 4, 4]])
    plan = form(hall)
    hall.cross(*map(hall.wire, crossed))
    [problem], summary = check(hall, plan)
    assert (problem.kind, len(problem.cables), summary) == ("plan-wrong", 2, PlanSummary(144, 142))
    assert "swap these two" in problem.message


@pytest.mark.parametrize("form", [Hall.ndt, Hall.capture])
@pytest.mark.parametrize(("rails", "gone"), [(4, "gpu002"), (4, "leaf-u2-r1"), (1, "leaf-u2-r0"), (4, "spine-p0-r1-0")])
def test_an_absent_device_is_one_problem(form, rails, gone):
    hall = Hall.built([[4, 4, 4]], rails)
    plan = form(hall)
    hall.remove(gone)
    [problem], _ = check(hall, plan)
    assert (problem.kind, problem.severity, problem.message.lower().split()[0]) == ("plan-missing", "fault", gone)
    assert {one.severity for one in check(hall, plan, partial="timeouts")[0] if one.kind == "plan-missing"} == {"note"}


UNIT = ["gpu001", "gpu002", "gpu003", "gpu004"]
LEAVES = [f"leaf-u1-r{rail}" for rail in range(4)]


def adapters(hosts, rails):
    return [f"{host} mlx5_{rail}" for host in hosts for rail in rails]


@pytest.mark.parametrize("form", [Hall.ndt, Hall.capture])
@pytest.mark.parametrize(
    ("gone", "subjects"),
    [
        ([*UNIT, *LEAVES], [", ".join(LEAVES + UNIT)]),
        (UNIT, [", ".join(UNIT)]),
        (adapters(UNIT, [1]), ["leaf-u1-r1"]),
        (adapters(["gpu002"], range(4)), ["gpu002"]),
        ([*adapters(UNIT, [1]), "gpu002 mlx5_2"], ["gpu002 mlx5_2 to leaf-u1-r2 port 2", "leaf-u1-r1"]),
        (adapters(UNIT[:2], [1]), ["gpu001 mlx5_1 to leaf-u1-r1 port 1", "gpu002 mlx5_1 to leaf-u1-r1 port 2"]),
        (["gpu001", "gpu002", "leaf-u1-r0"], ["gpu001", "gpu002", "leaf-u1-r0"]),
        (LEAVES[:2], LEAVES[:2]),
    ],
)
def test_missing_cables_are_one_problem_for_each_cause(form, gone, subjects):
    hall = Hall.built([[4, 4, 4]])
    for number in range(1, 13):
        hall.connect(f"gpu{number:03d} mlx5_9", "storage")
    plan = form(hall)
    hall.remove(*gone)
    messages = [one.message.lower() for one in check(hall, plan)[0] if one.kind == "plan-missing"]
    assert sorted(re.split(" is | are |:", message)[0] for message in messages) == subjects


@pytest.mark.parametrize("names", ["0345", "2", "0123"])
def test_numbered_ports_are_a_hosts_adapters_in_order(names):
    hall = Hall.built([[4, 4, 4]], rails=len(names))
    plan = re.sub(r"gpu\d+ mlx5_(\d)", lambda found: str(int(found[1]) + 1), hall.ndt())
    for wire in (wire for wire in hall.wires if wire.host):
        wire.lower = wire.lower[:-1] + names[int(wire.lower[-1])]
    assert check(hall, plan)[0] == []
    if len(names) > 1:
        hall.remove(f"gpu002 mlx5_{names[1]}")
        hall.cross(hall.wire("gpu006 mlx5_0"), hall.wire(f"gpu006 mlx5_{names[2]}"))
        told = [(one.kind, one.nodes, len(one.cables)) for one in check(hall, plan)[0]]
        assert told == [("plan-missing", ("gpu002",), 1), ("plan-wrong", ("gpu006",), 2)]


def test_an_absent_host_that_the_plan_gives_by_its_adapters_is_one_problem():
    hall = Hall.built([[4, 4, 4]])
    plan = re.sub(r"gpu\d+,(gpu\d+ mlx5_\d)", r"\1,1", hall.ndt())
    hall.remove("gpu002")
    [problem], _ = check(hall, plan)
    assert problem.message.startswith("gpu002 is not on the fabric, so 4 planned cables")


def test_the_plan_tells_whose_an_unnamed_adapter_is():
    hall = small_hall()
    hall.descriptions = dict.fromkeys(("gpu001 mlx5_0", "gpu001 mlx5_1"), FACTORY)
    [problem], summary = check(hall, NDT)
    assert (problem.kind, summary) == ("unnamed-adapter", PlanSummary(16, 16))
    assert " is gpu001 mlx5_1" in problem.message


def test_an_odd_layout_that_the_plan_asks_for_is_a_note():
    hall = Hall.built([[4, 4, 4]])
    hall.remove("gpu002 mlx5_1")
    assert [(one.kind, one.severity) for one in check(hall, hall.ndt())[0]] == [("missing-rail", "note")]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (workbook([ROWS[0], [*ROWS[1][:7], date(2026, 1, 3)]]), "row 2: the port .* is a date. Excel"),
        (P2P.replace("17/1", "3-Jan", 1), 'row 10: the port "3-Jan" is a date'),
        *(
            (P2P.replace("17/1", port, 1), f'row 10: the port "{port}" is a date')
            for port in ("1/3/2026", "03.01.2026", "1/3/26", "03.01.26", "2026/1/3", "03. Mrz", "3-janv.", "1月3日")
        ),
        *((P2P[: P2P.rindex("\n", 0, -1) + kept], "row 17: the file is cut off") for kept in (2, 9, 18)),
        (P2P.replace(",gpu002,", ",,", 1), "row 3: the cable has no device at one end"),
        (P2P.replace(",gpu002,", ',"gpu002,', 1), "row 3: a quote is not closed"),
        (P2P.partition("\n")[2], "no row has the headings"),
        (P2P.partition("\n")[0], "lists no cable"),
        (DOT.replace(':"mlx5_0"', "", 1), "line 2: write each cable with both ports"),
        (DOT[:-3], "cut off"),
        (workbook(ROWS)[:500], "cannot be read as a workbook"),
        (small_hall().capture()[:2000], "cut off"),
        ("", "is empty"),
    ],
    ids=lambda value: value if " " in str(value)[:12] and len(value) < 50 else "",
)
def test_a_plan_that_cannot_be_read_is_refused_with_its_cause(file, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(file)
