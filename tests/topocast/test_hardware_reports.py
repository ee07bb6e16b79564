"""Where a fault is shown, and how often."""

import pytest
from msgspec.structs import replace

from pipeline.model.revision import Snapshot
from stages.discovery.providers.fabrics.infiniband.counters import parse_counters
from stages.normalize.cabling.plans.model import PlannedCable
from stages.normalize.cabling.problem_list import Criteria
from stages.normalize.cabling.site import Site
from tests.support.halls import Hall
from tests.support.inspection import faults_of, topology_of
from topocast.feed.node_lists import listed_nodes
from topocast.reports.check import crew_csv
from topocast.reports.node import report_on
from topocast.reports.snapshot import Sight


@pytest.mark.parametrize(("absent", "kinds"), [("gpu002", []), ("spine-p0-r0-1", ["plan-missing"])])
async def test_an_absent_device_concerns_the_nodes_on_its_leaves_only_if_it_is_a_switch(absent, kinds):
    hall = Hall.built([[4, 4]])
    asked = Criteria([PlannedCable(*row) for row in hall.rows()])
    hall.remove(absent)
    topology = topology_of(hall)
    sight = Sight(Snapshot(1, topology=replace(topology, problems=Site().check(topology, [], asked)[0])))
    assert [problem.kind for problem in (await report_on("gpu001", sight, [])).problems] == kinds


@pytest.mark.parametrize("rails", [2, 4])
def test_the_rows_of_a_missing_leaf_have_the_adapter_and_the_port(rails):
    hall = Hall.built([[4, 4, 4]], rails=rails)
    hall.remove("leaf-u2-r1")
    rows = crew_csv(faults_of(hall)).splitlines()
    assert (len(rows), rows[2].split(",")[1:10]) == (5, ["missing-leaf", "", "gpu006", "mlx5_1", "1", "", "", "", "2"])


def test_a_slow_cable_with_errors_is_one_fault():
    hall = Hall.built([[4, 4]])
    hall.wire("gpu002 mlx5_0").rate = "1xNDR"
    texts = hall.counters(), hall.counters([("leaf-u1-r0", 2, "PortRcvErrors == 9")])
    asked = Criteria(counters=[parse_counters(text.encode(), "") for text in texts])
    [fault] = Site().check(topology_of(hall), [], asked)[0]
    assert (fault.kind, "grew by 9" in fault.message) == ("slow-link", True)


@pytest.mark.parametrize(
    "table",
    [
        "train* up infinite 2 idle n[1-2]\nspare up infinite 0 n/a\n",
        "Thu Mar 12 09:00:00 2026\nNODELIST NODES PARTITION STATE\nn1 1 a idle\nn2 1 a idle\n",
        "REASON USER TIMESTAMP NODELIST\nbad cable root 2026-03-12T09:00:00 n[1-2]\n",
    ],
)
def test_other_tables_of_sinfo(table):
    assert listed_nodes(table) == ["n1", "n2"]
